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
# # API 一致性总览
#
# 汇总 `npubook campaign` 写在输出目录中的结果。`overview.table` 是 pandas 表，可以继续筛选。

# %% tags=["parameters"]
out = "outputs"
compare = ""

# %%
from npubook import Overview

overview = Overview(out, compare)
overview.counts("status", by="version")

# %% [markdown]
# ## 社区覆盖
#
# 按模块统计。“未能确定”不等于没有用例。

# %%
overview.counts("coverage", by="module")

# %% [markdown]
# ## 方案
#
# 按版本统计。

# %%
overview.counts("outcome", by="version")

# %% [markdown]
# ## 下一步
#
# 最紧迫的排在最前。只有 A2、A3、A5 等 NPU 上的验证结果才是 NPU 支持的证据。

# %%
overview.table.head(20)

# %% [markdown]
# ## 资料标为不支持、但源码显示可能支持的 API
#
# 根据 op-plugin 与 CANN 的源码预测，值得优先在 NPU 上验证。预测不是证据，也不会改动资料。工作区未设置这些源码时，此表为空。

# %%
overview.list_contradictions().head(50)

# %% [markdown]
# ## 变化
#
# 与上一次的结果（或 `compare` 所指的结果）相比。

# %%
overview.changes()

# %% [markdown]
# ## 导出
#
# 可排序筛选的页面，以及 CSV 和 xlsx。

# %%
[path.name for path in overview.write()]
