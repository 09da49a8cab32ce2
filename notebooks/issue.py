# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
#   language_info:
#     name: python
# ---

# %% [markdown]
# # 合并为 Issue
#
# 读取一个 API 在各版本的调查记录：相同的内容只写一次，不同的按版本分别写出。

# %% tags=["parameters"]
api = ""
config = ""
out = "outputs"
lang = "zh"

# %%
from npubook import Issue, show

issue = Issue(api, config, out, lang)
show.overview(issue.records)

# %% [markdown]
# 下面是 `issue.md` 的内容，核对后即可粘贴到 GitCode。

# %%
text = issue.write()
show.edited_files(issue.edited_files) + show.issue(text)

# %% [markdown]
# ## Pull Request
#
# 每个目标分支一份，资料修改另成一份。第一行是标题；`npubook apply` 会在你的 TorchNPU 克隆中建好对应的本地分支。

# %%
show.pull_requests(issue.pull_requests)
