todo:
  invalid_notes: 笔记文件无法读取，请修改后重新运行
  notes_changed: 笔记在上次运行之后有改动，尚未生效
  file_changed: 交付的文件在上次运行之后有改动，尚未检验
  unfinished: 调查没有完成，正文不含该版本，请重新运行
  no_issue: 缺少 issue.md，请重新运行
  stale: 笔记所依据的证据已变或已找不到，未采用，请复核
  contradicted: 笔记与运行观察不符或无法执行，未采用，请复核
  unmatched: 笔记要删去的用例或数据类型不在生成的文件中
  site_note: 有一个调用点会影响方案；请核对它是否指向本 API 并写明理由，命令中是建议的判定
  decision_note: 方案尚未确定；请核对第三章的问题并写明理由，命令中是建议的方案
  undecided: 方案尚未确定；请选择方案并写明理由
  not_importable: 该版本没有能导入本 API 的解释器，无法生成或运行用例；请在工作区文件中设置 `python:`，或安装缺少的包后重新运行
  no_test: 本次未生成测试文件，请编写用例
  no_patch: 尚无可用的 patch；请手工适配，或改为新增测试文件
  no_verification: 没有调用本 API 的验证用例，无法在 NPU 上验证，请编写用例
  empty_file: 修改后的文件无法解析或没有用例，请改正
  pending: 手工修改过的文件仍含有笔记要删去的内容；请重新生成（原文件保存到 `replaced/`），或手工删去后重新运行
  undelivered_test: 笔记中对该用例的增删或修改尚未写入已固定或手工修改过的文件；请重新生成（原文件保存到 `replaced/`，其运行记录过期），或手工修改后重新运行
  test_fails: 自己编写的用例未通过，请修改
  test_leaks: 自己编写的用例没有恢复全局状态，或在当前目录留下了文件，请修改
  test_blind: 自己编写的用例没有用到本 API，或在它被破坏后仍然通过，请加强断言
  lint: 文件未通过 ruff 检查，请修改后重新运行
  invalid_patch: 修改后的 patch 无法应用，请用 `git diff` 重新生成
  existing_unknown: 未检查 TorchNPU 仓是否已有该 patch，请把 `torch_npu:` 设为含版本分支的克隆后重新运行
  conflict: 目标分支上的该文件已变，请加上 `--regenerate` 重新运行
  refused_dtype: NPU 不支持该数据类型，请把它从测试文件中删去后重新验证
  wrong_result: NPU 上的结果有误；请核对 issue.md 旁的缺陷报告，提交后填写它的链接
  dropped_failure: 删去的用例曾在 NPU 上未通过，因此不能认定支持；请提交缺陷 issue 并填写链接，若是用例本身有误则撤回该记录
  patch_failed: 用例应用 patch 后在 NPU 上未通过，请修改 patch
  failed: 运行未通过；请查看日志，排除原因后重新运行，或在提交缺陷后删去未通过的用例；只有记录本身有误时才撤回它
  patch_unverified: patch 尚未验证，请在 NPU 主机上运行该用例并导入结果
  npu_inconclusive: 尚无 NPU 上通过的记录可作为支持的依据
  no_npu: 尚无 NPU 上通过的记录；请在 NPU 主机上运行，或打包到那里运行后导入结果
  test_not_run: 所沿用的社区用例未能在本机运行，方案依据的是它的源码；请在 NPU 主机上运行它
  npu_extension: 本 API 由 torch_npu 添加，npubook 无法为它生成或运行用例；请在 TorchNPU 仓的 `test/` 下编写用例，并把 NPU 上的结果写入 issue
  test_library: 所沿用的社区用例要加载该动态库，而本机的 torch 没有它，本机运行时已跳过加载；请确认 NPU 主机的 `torch/lib` 中有该文件
  unconfirmed_site: 该调用点的接收者未能确定，未计入覆盖；若它是本 API，所在的社区用例可以沿用，请把命令中的判定改为 `accepted`
  prior_work: TorchNPU 仓已有本 API 的专项用例或 patch，请先确认任务是否已经完成、本次改动是否与之重复
  no_description: 上游没有功能说明，请用一句话写明它的作用
  derived_description: 上游没有直接的功能说明，第一章的说明据源码和相关定义整理；如能用一句话写明它的作用会更清楚
  not_searched: 未检索社区用例；请在工作区文件中设置 `pytorch:` 或该版本的 `tests:` 后重新运行
  missing_package: 缺少 Python 包；请在该版本的解释器中安装后重新运行
  host_error: 运行环境有故障
  newer_file: 已固定或手工修改过的文件保持原样，现在会生成不同的内容；改用它会使原有的运行记录过期
  newer_plan: 方案随已有的运行记录保持原样，现在的分析会给出不同的方案或用例
  optional_patch: 该社区用例的 patch 不在提交范围内；如需提交，请指定该用例
  inferred_label: 方案类别的编号与措辞据已合入的任务推断，请对照任务指南；可在工作区文件的 `labels:` 中更正
  docs_unchecked: 未检查资料；请把工作区文件的 `torch_npu:` 设为含 master 分支的 Ascend/pytorch 克隆后重新运行
  no_task_link: 请填写任务 issue 的链接，PR 会引用它
  no_issue_link: 提交分析 issue 后请填写它的链接，PR 会引用它
  docs_versions: 这些版本的 API 支持清单没有本 API 的条目，而它们不在本次的分析范围内；如需补充条目，请把它们加入工作区文件后重新运行
  no_environment: 粘贴的 NPU 日志中没有 torch_npu 或 CANN 的版本；请把版本信息写在日志前面重新导入，或改用下面的命令记录运行环境
  edited_text: 该文件经手工修改，不再更新；最新的内容在它旁边的 `.new` 文件中，删除该文件即可改用
  unknown_file: 该文件不会被交付；请把改动写入交付的文件或笔记
note:
  description: 功能说明
  site: 使用点判定
  scenario: 补充场景
  decision: 方案
  task: 任务 issue
  issue: 分析 issue
  bug: 缺陷 issue
  drop: 删去的用例
  drop_dtype: 删去的数据类型
  dismiss: 不再提示
note_state:
  current: 有效
  stale: 已过期，未采用
  contradicted: 与证据不符，未采用
  unmatched: 没有对应的内容，未采用
  pending: 文件经手工修改，未采用
ignored_run:
  stale: 文件或 torch 版本在上次 NPU 运行之后已改变
  card_count: 用例需要更多的 NPU 卡
  skipped: 用例在 NPU 上全部被跳过
todo_text:
  causes: 原因：%s
  mutation: 未发现的破坏方式：%s
  log: 已有日志时可执行 `%s`，其中 LOG 是日志文件，SOC 是芯片型号（如 Ascend910B3）
  period: 。
  separator: ；
