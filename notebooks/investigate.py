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
# # API 一致性调查
#
# 针对一个 API 的一个 PyTorch 版本，按 Issue 的六章顺序收集证据。内核本身不导入 torch：需要运行的部分都交给该版本自己的解释器。

# %% tags=["parameters"]
api = ""
version = ""
config = ""
device = "auto"
out = "outputs"
adapt = ""
emulate = ""

# %%
from npubook import Investigation, show

study = Investigation(api, version, config, device, out, adapt, emulate)
show.heading(study.record)

# %% [markdown]
# ## 一、API 功能说明
#
# 沿导入和继承关系找到定义；有解释器时，再与其中的真实对象核对。

# %%
record = study.source()
show.facts(record)

# %% [markdown]
# ### 用法
#
# 来自签名、文档字符串和源码。第三章生成用例之后，记录中还会补上实际观察到的结果和示例。

# %%
show.explanation(record)

# %% [markdown]
# ### 源码
#
# 行号与该版本的源文件一致，决定硬件相关性的行已标出。

# %%
show.source(record)

# %% [markdown]
# ### 硬件相关性
#
# 只看 API 自己的调用链：有没有设备判断、设备读写、Tensor / Storage 操作或 C++ 调用。

# %%
show.hardware(record)

# %% [markdown]
# ### NPU 支持情况预测
#
# 沿 aten 算子、op-plugin、CANN 的源码查找对数据类型和维数的检查。预测不是 NPU 上的证据，与实测不一致时以实测为准。

# %%
record = study.forecast()
show.forecast(record)

# %% [markdown]
# ### 同名 API
#
# 文本检索会同时命中这些定义，第二章要把它们区分开。

# %%
show.namesakes(record)

# %% [markdown]
# ## 二、PyTorch 社区测试用例情况
#
# 先做三次任何人都能重复的文本检索。退出码 1 表示没有命中。

# %%
record = study.search()
show.queries(record)

# %% [markdown]
# ### 逐个判定使用点
#
# 根据接收者的类型判断每一处指向哪个定义。有解释器时，再在限定时间内运行候选用例加以确认。拿不准的记为“无法确认”，不做猜测。

# %%
show.sites(record)

# %% [markdown]
# ### 使用本 API 的用例
#
# 经辅助函数用到的也算在内，最适合沿用的排在最前。

# %%
show.tests(record)

# %% [markdown]
# ### 覆盖结论
#
# 只有全部使用点都已排除，才称为“无覆盖”。

# %%
show.coverage(record)

# %% [markdown]
# ### TorchNPU 已有的工作
#
# TorchNPU 自有的用例和 patch 不算社区覆盖，但决定了这项任务是否已经有人做过。

# %%
show.existing(record)

# %% [markdown]
# ## 三、API 测试用例补齐及适配方案
#
# 由前两章决定：社区有专项用例就沿用或适配；没有则看它是否与硬件有关。

# %%
record = study.plan()
show.plan(record)

# %% [markdown]
# ### 作者的笔记
#
# 笔记保存在 `params/notes/` 下，重新运行不会丢失。用 `study.note(...)` 记下功能说明、使用点判定、补充场景、方案或链接，再用 `study.export()` 更新 Issue。要补充用例，新建一个以 `%%verify` 开头的单元格，在其中写 `def test_...(self):` 函数，可以直接使用 `torch` 和 `device_type`。

# %%
show.notes(record)

# %% [markdown]
# ## 四、资料变更
#
# 在 TorchNPU 每个版本的 API 支持清单中查找条目。

# %%
record = study.docs()
show.docs(record)

# %% [markdown]
# ## 五、接口变更
#
# 版本之间的比较见合并后的 Issue。

# %%
show.interface(record)

# %% [markdown]
# ## 六、功能验证
#
# 下面的 unittest 脚本由试调用成功的写法生成。

# %%
show.script(record)

# %% [markdown]
# ### 运行结果
#
# 用该版本的解释器在临时目录中运行；方案所依据的社区用例也一并运行。

# %%
record = study.verify()
show.runs(record)

# %% [markdown]
# ## 保存
#
# 只有写出了记录，这次调查才算完成。

# %%
show.saved(study.finish())
