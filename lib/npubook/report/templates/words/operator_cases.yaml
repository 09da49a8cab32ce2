result_property:
  value: 数值
  dtype: 数据类型
  shape: 形状
  stride: 步长
  alias: 与输入的内存共享关系
input_layout:
  transposed: 转置视图
  strided: 间隔取值的视图
  offset: 带存储偏移的视图
case_category:
  dtype: 数据类型
  option: 显式传入的参数
  shape: 形状
  broadcast: 广播
  scalar: 标量操作数
  promotion: 类型组合
  layout: 内存布局
  values: 特殊取值
  out: "`out=`"
input_class:
  zero_dim: 0 维张量
  single_element: 单元素
  empty: 空张量
  rank: 不同的维数
  high_rank: 高维张量
  size: 特殊长度的维度
  large: 大张量
  broadcast: 形状不同的操作数
  python_scalar: Python 标量
  zero_dim_operand: 0 维张量操作数
  cpu_scalar: 位于 CPU 的标量张量
  mixed_dtypes: 数据类型不同的操作数
  index_dtype: int32 索引
  transposed: 单个操作数转置
  expanded: 经 `expand` 得到的视图
  channels_last: "`channels_last`"
  conjugate: 共轭视图
  negative_view: 取负视图
  same_tensor: 同一张量作为多个操作数
  nan: NaN
  infinity: 无穷大
  zeros: 零
  repeated: 重复值
  negative: 负数
  wide_range: 大范围的数值
  huge: 极大值
  tiny: 极小值
  large_integers: 大整数
  integer_limits: 整数类型的边界值
  out: 预先分配的输出
  out_resized: 需要调整大小的输出
  out_layout: 非连续的输出
  out_dtype: 数据类型不同的输出
  invalid_dim: 维度非法
  invalid_shape: 形状非法
  invalid_option: 参数取值非法
  invalid_dtype: 数据类型非法
  upstream_error: 取自社区 OpInfo 等数据表的错误输入
