section:
  合入来源: source
  修改方案: change
  资料变更: docs
  接口变更: interface
  功能验证: verification
# A checkbox of the template is checked if its text contains one of these labels. `docs` applies only to a docs change.
box:
  issue: issue/工单
  docs: 资料更新
  title: 类型标签
