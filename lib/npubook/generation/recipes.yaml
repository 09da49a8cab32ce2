# Recipes for constructing valid receivers and arguments in generated tests.
# Every value is Python source. `device_type` names the device and `T(...)` is `torch.tensor(...)` on it.
# In a multi-line value, the last line is the expression and the lines above it are setup statements.

# Regular expressions for API names, parameter names, error messages and source text.
names:
  # APIs that download, start processes, use shared memory, or open connections in native code, past the audit hook.
  never_call: '^torch\.(hub|multiprocessing|utils\.(model_zoo|cpp_extension|collect_env|benchmark|bottleneck)|_C\._(distributed(?!_c10d\.((File|Hash|Prefix)?Store|ReduceOp|GradBucket)\b)|rpc|c10d)|distributed\.(rpc|launch|run\b|autograd|nn\.api))|^torch\.distributed\b.*(_symmetric_memory|new_\w*group|TCPStore|ProcessGroup|DeviceMesh|[Ee]tcd|create_(backend|handler|c10d)|\.rendezvous$|Agent|Server|_server$|PContext|rocessContext|start_processes|worker_main|get_free_port|StoreInfo\.build|DistributedOptimizer)|^torch\.distributed\.(?!checkpoint\.filesystem\.).*(?<!_)init_|share_memory|\._share_(fd|filename|cuda)|_new_shared|_new_using|_shared_(de|in)cref|_set_worker|(worker|memory)_loop$|_crash|_initExtension|[Mm]inidump'
  # Functions that a search does not call to build or populate inputs: they block, compile, or end an object's life.
  no_setup: '(?i)(^|[._])(wait|join|barrier|acquire|sleep|start|stop|close|shutdown|destroy|kill|exit|spawn|launch|download|recv|next_rendezvous|main)(_[a-z_]*)?$|compile$|^torch\.(testing|_inductor)\b'
  # Those of them that return at once, for which the search may still build a setup.
  ends_lifetime: '(^|[._])(close|destroy|exit)$'
  # APIs whose integer arguments are sizes that must agree, so that equal ones are tried first.
  numeric: '^torch\.(\w+$|(nn|optim|distributions|ao|Tensor|linalg|fft|special|signal|masked|sparse|_C\._nn)\.)'
  # Methods without Python source that may add content to their receiver.
  adds_content: '^(set|add|append|insert|push|put|update|register)(_|$)'
  # Error messages that mean that the default process group is required.
  needs_group: '(?i)process group.* not .*initiali[sz]ed|init_process_group|distributed.* (is not|must be|to be) initiali[sz]ed'
  # APIs for which a CPU build returns placeholders.
  needs_device: '^torch\.(cuda|xpu|mps|mtia|accelerator)\.|^torch\._C\._(cuda|xpu|mps|mtia|accelerator)|\.(cuda|xpu|hpu|ipu|mps|mtia|npu|pin_memory|get_device|is_shared)$'
  # Source of a function that does more, or something else, on a host with an accelerator.
  needs_accelerator: 'pin_memory(=True|\()|\b(_get_available_device_type|_get_device_module|current_stream)\(|torch\.(cuda|accelerator)\.is_available\('
  # Methods that move their receiver to an accelerator.
  moves_to_accelerator: '\.(cuda|xpu|hpu|ipu|mps|mtia)$'
  # Error messages of an API that is only kept to report its removal.
  removed: '(?i)\b(was|is now|has been) removed|no longer supported'
  # Error messages for a file, library or feature that the host lacks.
  missing_resource: '(?i)not found|(could not|cannot|unable to) (find|locate)|not (available|installed|compiled)|does not exist'
  # APIs whose result describes the host or the build.
  of_host: '^torch\.(?!fx|ao|_refs|_prims)[a-z_.]*\.?(\w*available|is_built|\w*(?<!con)version|\w*num_\w*threads|\w*capability|device_count|show|parallel_info|list_backends|compiled_with\w*|is_\w+_supported|has_(mkl|lapack|openmp|spectral)\w*|cudnn_\w+|get_cpp_backtrace)$'
  about_devices: '(?i)cpu|cuda|device|numpy|pin(ned|_mem)'
  # Error messages on the meta device that mean that an input must be on the CPU.
  needs_cpu: '(?i)to be on (the )?cpu|same device|expected device|to numpy|only .*(on|for) cpu|must be .*cpu|c10d::|backend type associated'
  changes_state: '(^|_)(set|enable|disable|override|rename|register|unregister|use|reset|clear|configure|generate_methods)(_|$)|^_?init(_|$)'
  # Decompositions, whose vectors are unique only up to their sign.
  up_to_sign: 'svd|eig|qr|lobpcg|pca'
  unusual: 'sparse|quantize_per|\dj\b|float64|torch\.c?double'
  left_alone: 'device|pin_memory|non_blocking|layout|generator|workers|foreach|fused|capturable|backend|^lock|^port|^host'
  unsafe_example: '(?i)https?:|url|download|hub|socket|subprocess|spawn|cuda|dist\.|distributed|rpc|open\(|save|load|/'

helpers:
  scaled_relu: |
    def scaled_relu(x):
        return torch.relu(x) * 2
  select_nonzero: |
    def select_nonzero(x):
        doubled = x * 2 if x.shape[0] > 2 else x
        return doubled.reshape(-1).nonzero()
  sum_of_cubes: |
    def sum_of_cubes(x):
        return (x**3).sum()
  Scale: |
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([[1.0, -2.0], [0.5, 3.0]]))
            self.activation = torch.nn.ReLU()
            self.register_buffer("offset", torch.tensor([0.25, -0.25]))

        def forward(self, x):
            return torch.add(self.activation(x * self.weight), other=self.offset)
  ScriptedScale: |
    class ScriptedScale(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([[1.0, -2.0], [0.5, 3.0]]))
            self.activation = torch.nn.ReLU()
            self.register_buffer("offset", torch.tensor([0.25, -0.25]))

        def forward(self, x):
            return self.activation(x * self.weight) + self.offset
  TensorSubclass: |
    class TensorSubclass(torch.Tensor):
        pass
  SelectByValue: |
    class SelectByValue(torch.nn.Module):
        def forward(self, x):
            index = x.item()
            return x.expand(4)[index]
  make_linear: |
    def make_linear():
        linear = torch.nn.Linear(2, 2)
        linear.load_state_dict({"weight": torch.tensor([[1.0, -2.0], [0.5, 3.0]]), "bias": torch.tensor([0.25, -0.25])})
        return linear.to(device_type)
  enter_context: |
    def enter_context(test_case, context):
        context.__enter__()
        test_case.addCleanup(context.__exit__, None, None, None)
  init_single_rank_group: |
    def init_single_rank_group(test_case):
        patch_loopback = mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo")
        patch_loopback.start()
        test_case.addCleanup(patch_loopback.stop)
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        test_case.addCleanup(torch.distributed.destroy_process_group)
  make_temp_directory: |
    def make_temp_directory(test_case):
        directory = tempfile.TemporaryDirectory()
        test_case.addCleanup(directory.cleanup)
        return directory.name
  isolate_compile_cache: |
    def isolate_compile_cache(test_case):
        directory = tempfile.TemporaryDirectory()
        test_case.addCleanup(directory.cleanup)
        patcher = mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=directory.name)
        patcher.start()
        test_case.addCleanup(patcher.stop)
  patch_with_mock: |
    def patch_with_mock(test_case, owner, name):
        patcher = mock.patch.object(owner, name, mock.MagicMock())
        test_case.addCleanup(patcher.stop)
        return patcher.start()
  patch_dict: |
    def patch_dict(test_case, mapping, values=()):
        patcher = mock.patch.dict(mapping, values)
        patcher.start()
        test_case.addCleanup(patcher.stop)
  make_read_item: |
    def make_read_item(name, offset=0):
        index = torch.distributed.checkpoint.metadata.MetadataIndex(name)
        offsets, lengths = torch.Size([offset]), torch.Size([2 - offset])
        return torch.distributed.checkpoint.ReadItem(
            torch.distributed.checkpoint.planner.LoadItemType.TENSOR, index, offsets, index, offsets, lengths
        )
  make_metadata: |
    def make_metadata(name):
        size = torch.Size([2])
        chunks = [torch.distributed.checkpoint.metadata.ChunkStorageMetadata(torch.Size([0]), size)]
        properties = torch.distributed.checkpoint.metadata.TensorProperties(torch.float32)
        entry = torch.distributed.checkpoint.metadata.TensorStorageMetadata(properties, size, chunks)
        return torch.distributed.checkpoint.metadata.Metadata({name: entry})
  load_json: |
    def load_json(path):
        with open(path, encoding="utf-8") as file:
            return json.load(file)
  serialize_to_buffer: |
    def serialize_to_buffer(value):
        buffer = io.BytesIO()
        torch.save(value, buffer)
        return io.BytesIO(buffer.getvalue())
  create_size: |
    def create_size(shape_env, name, value):
        source = torch._dynamo.source.LocalSource(name)
        return shape_env.create_symintnode(shape_env.create_symbol(value, source), hint=value, source=source)
  symbolic_int: |
    def symbolic_int(value):
        shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
        symbol = shape_env.create_symbol(value, torch._dynamo.source.ConstantSource("size"))
        return shape_env.create_symintnode(symbol, hint=value)

# Argument values by the last name component of the parameter's type.
types:
  Tensor: &tensors
    - T([[0.5, -1.5], [2.0, 0.25]])
    - T([[0.75, 0.25], [0.25, 0.5]])
    - T([0.25, 0.75])
    - T([1, 0])
    - T([[3, 1], [2, 5]])
    - T([[1.5, 2.0], [3.0, 1.25]])
    - T([[True, False], [False, True]])
    - torch.linspace(-1, 1, 8).reshape(1, 2, 4).to(device_type)
    - torch.linspace(-1, 1, 32).reshape(1, 2, 4, 4).to(device_type)
    - torch.linspace(-1, 1, 128).reshape(1, 2, 4, 4, 4).to(device_type)
    - T([1 + 2j, 3 - 1j]).conj()
    - T([[0.0, 1.0], [2.0, 0.0]]).to_sparse()
  Any: ["2", "T([0.25, 0.75])", "[1, 2]", '"name"', "True", "torch.nn.Linear"]
  PyTree: ['{"a": 1, "b": [2, 3]}']
  int: &integers ["2", "1", "0", "4"]
  _int: *integers
  float: &floats ["0.5", "2.0"]
  SupportsInt: *integers
  SupportsFloat: *floats
  number: &numbers ["2", "0.5"]
  Number: *numbers
  bool: ["True", "False"]
  str: ['"name"', '"weight"']
  bytes: ['b"data"']
  list: &lists ["[1, 2]"]
  List: *lists
  Sequence: *lists
  Iterable: *lists
  tuple: &tuples ["(1, 2)"]
  Tuple: *tuples
  dict: &dicts ['{"a": 1, "b": 2}']
  Dict: *dicts
  type: ["torch.nn.Linear"]
  Size: &sizes ["torch.Size([3, 2])"]
  _size: *sizes
  dtype: [torch.float16, torch.int32, torch.float32, torch.quint8]
  memory_format: [torch.contiguous_format]
  timedelta: ["datetime.timedelta(seconds=5)"]
  datetime: ["datetime.datetime(2024, 1, 2)"]
  FrameType: ['types.SimpleNamespace(f_code=compile("x * 2", "model.py", "eval"), f_lineno=7, f_locals={}, f_globals={}, f_back=None)']
  TreeSpec: ["torch.utils._pytree.tree_structure([1, 2])", "torch.utils._pytree.tree_structure(((1,), {\"scale\": 2}))"]
  partial: ["functools.partial(scaled_relu)"]
  Signature: ["inspect.signature(scaled_relu)"]
  SimpleNamespace: ["types.SimpleNamespace(name=1)"]
  ndarray: ["numpy.array([0.5, -1.5], dtype=numpy.float32)"]
  Exception: ['ValueError("broken")']
  BytesIO: &buffers ["io.BytesIO()", "serialize_to_buffer([1, 2])"]
  IO: *buffers
  IOBase: *buffers
  Callable: [scaled_relu, sum_of_cubes, torch.neg]
  Module: ["Scale().to(device_type)", "make_linear()", "torch.nn.Sequential(make_linear(), torch.nn.ReLU())"]
  Parameter: ["torch.nn.Parameter(T([1.0, -2.0]))"]
  UntypedStorage: ["T([7, 6, 5, 4, 3, 2, 1, 0], dtype=torch.uint8).untyped_storage()"]
  Optimizer: ["torch.optim.SGD([torch.nn.Parameter(T([1.0, -2.0]))], lr=0.1, momentum=0.9)"]
  LRScheduler: ["torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)"]
  Distribution: ["torch.distributions.Normal(T([0.0, 1.0]), T([1.0, 2.0]))"]
  Transform: ["torch.distributions.ExpTransform()"]
  Constraint: ["torch.distributions.constraints.positive"]
  PackedSequence:
    - torch.nn.utils.rnn.pack_sequence([T([1.0, 2.0]), T([3.0])])
    - torch.nn.utils.rnn.pack_sequence([T([3.0]), T([1.0, 2.0, 4.0])], enforce_sorted=False)
  Dataset: &datasets ["torch.utils.data.TensorDataset(T([1.0, 2.0, 3.0, 4.0]))"]
  Sized: ["[10, 20, 30, 40]"]
  Sampler: ["range(5)"]
  GraphModule: ["torch.fx.symbolic_trace(Scale().to(device_type))"]
  Graph: ["torch.fx.symbolic_trace(scaled_relu).graph"]
  Node: ["list(torch.fx.symbolic_trace(scaled_relu).graph.nodes)[1]"]
  Argument:
    - "nodes = list(torch.fx.symbolic_trace(scaled_relu).graph.nodes)\n(nodes[0], [nodes[1], 3])"
    - (1, [2, 3])
  ReadItem: ['make_read_item("weight", offset=1)', 'make_read_item("weight")', 'make_read_item("bias")']
  ShapeEnv: ["torch.fx.experimental.symbolic_shapes.ShapeEnv()"]
  SymbolicContext:
    - torch.fx.experimental.symbolic_shapes.StatelessSymbolicContext([torch.fx.experimental.symbolic_shapes.DimDynamic.DYNAMIC, torch.fx.experimental.symbolic_shapes.DimDynamic.STATIC])
    - torch.fx.experimental.symbolic_shapes.StatelessSymbolicContext([torch.fx.experimental.symbolic_shapes.DimDynamic.DUCK] * 2)
  Source: ['torch._dynamo.source.ConstantSource("other")', 'torch._dynamo.source.ConstantSource("length")']
  SymInt: ["symbolic_int(4)", "4", "torch.fx.experimental.symbolic_shapes.ShapeEnv().create_unbacked_symint()"]
  SymBool: ["symbolic_int(4) > 2", "True", "torch.fx.experimental.symbolic_shapes.ShapeEnv().create_unbacked_symbool()"]
  SymFloat: ["symbolic_int(4) / 2", "0.5"]
  Symbol:
    - "s0 = sympy.Symbol(\"s0\", positive=True, integer=True)\ns0"
    - "s1 = sympy.Symbol(\"s1\", positive=True, integer=True)\ns1"
  Expr: &expressions
    - "s0 = sympy.Symbol(\"s0\", positive=True, integer=True)\ns0 + 1"
    - &inequality "s0 = sympy.Symbol(\"s0\", positive=True, integer=True)\ns0 > 2"
    - &equation "s0 = sympy.Symbol(\"s0\", positive=True, integer=True)\nsympy.Eq(s0, 4)"
    - "s0 = sympy.Symbol(\"s0\", positive=True, integer=True)\ntorch.utils._sympy.functions.FloorDiv(s0, 3)"
  Basic: *expressions
  SympyBoolean: [*inequality, *equation]
  Float: ["sympy.Float(2.5)", "sympy.Float(0.1)"]
  Integer: ["sympy.Integer(4)", "sympy.Integer(1)"]
  ValueRanges: ["torch.utils._sympy.value_ranges.ValueRanges(2, 10)", "torch.utils._sympy.value_ranges.ValueRanges(0, 5)"]
  Future: ["future = torch.futures.Future()\nfuture.set_result(T([1.0, -2.0]))\nfuture"]
  Store: ["torch.distributed.HashStore()"]
  STATE_DICT_TYPE: ['{"weight": T([1.0, -2.0])}']
  QConfigAny: ["torch.ao.quantization.default_qconfig"]
  Pattern: ["torch.nn.Linear"]

# Argument values by parameter. The first rule whose `match` matches `name: annotation`, and whose `in` matches the
# function name, takes precedence over `types`. An empty `try` means that no value is generated, and `only` that no
# other value is.
arguments:
  - {match: '^(\w*_)?(host|hostname|port|url|addr|endpoint|pid|repo|command|cmd|entrypoint|ptr|fd)s?(_\w+)?:', try: []}
  - {in: '__getattribute__$', match: '^\w+:', try: ['"__name__"', '"training"']}
  - in: 'load$'
    match: '^f:'
    try:
      - serialize_to_buffer(T([1.0, -2.0]))
      - "saved = io.BytesIO()\ntorch.jit.save(torch.jit.script(Scale().to(device_type)), saved)\nio.BytesIO(saved.getvalue())"
  - {in: 'FileStore', match: '^(file_name|path|arg0): str', only: new_file, try: ["path = os.path.join(make_temp_directory(self), \"store\")\npath"]}
  - match: '^(\w*_)?(path|file|filename|dir|directory|folder|checkpoint_id)(_name)?:(?! bool|.*Key(Path|Entry))|^f:.*(File|Path|IO|str)|: .*PathLike'
    only: paths
    try: &paths
      - "path = os.path.join(make_temp_directory(self), \"saved\")\npath"
      - "directory = make_temp_directory(self)\ndirectory"
      - "saved_path = os.path.join(make_temp_directory(self), \"saved.pt\")\ntorch.save({\"weight\": torch.tensor([3.0, 4.0])}, saved_path)\nsaved_path"
  - {match: '^f:', in: 'save|[Ee]xport', try: *paths}
  - in: '\.ao\.'
    match: '^mod:'
    try:
      - torch.ao.quantization.FakeQuantize().to(device_type)
      - "mod = torch.ao.quantization.FakeQuantize().to(device_type)\nmod.disable_observer()\nmod.disable_fake_quant()\nmod"
      - make_linear()
  - in: '\.distributed\.'
    match: '^(process_group|group|pg): (?!.*\b(int|str|bool|dict)\b)'
    only: groups
    try: ["init_single_rank_group(self)\ntorch.distributed.group.WORLD"]
  - {match: '^\w*(mesh|group|pg)(?!_(name|rank|size|id):)(_\w+)?: (?!.*\b(int|str|bool|dict)\b)', try: []}
  - {match: '^(is|has|use|with|should|allow|enable)_\w+: *$', try: ["True", "False"]}
  - {match: '^\w*device\w*:', try: [device_type, torch.device(device_type)]}
  - {in: '^torch\.(_utils|storage)\..*type$', match: '^dtype:', try: ['"torch.IntTensor"', '"torch.IntStorage"', torch.Tensor, torch.sparse.FloatTensor]}
  - {match: '^\w*dtype:', try: [torch.float16, torch.int32, torch.float32, torch.quint8]}
  - match: '^(\w*hook\w*|callback):'
    try: ["calls = []\nlambda *args: calls.append(\"called\")"]
  - {match: '^fn: .*Callable\[\[(\w+\.)*Node\]', try: ["lambda node: node.name", "lambda node: node.op"]}
  - {match: '^fn: .*Callable\[\[(\w+\.)*Expr\]', try: ["lambda x: x", "lambda x: x + 1"]}
  - {in: '\.checkpoint\.', match: '^metadata: .*Metadata', try: ['make_metadata("weight")', 'make_metadata("bias")', 'make_metadata("offset")']}
  - {match: '^(fn|func|function|f|callable|closure):', try: [scaled_relu, sum_of_cubes, "calls = []\nlambda *args: calls.append(len(args))", "lambda x: x + 1", torch.neg]}
  - {in: '\.jit\.', match: '^obj:', try: [scaled_relu, "Scale().to(device_type)"]}
  - {match: '^lr_lambda:', try: ["lambda epoch: 0.5**epoch"]}
  - match: '^schedulers:'
    try:
      - |
        weight = torch.nn.Parameter(T([1.0, -2.0]))
        optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
        [torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5), torch.optim.lr_scheduler.StepLR(optimizer, 2)]
  - {match: '^milestones:', try: ["[2]"]}
  - {match: '^optimizer:', try: ["weight = torch.nn.Parameter(T([1.0, -2.0]))\noptimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)\noptimizer"]}
  - {match: '^(optim|optimizers):', try: ["model = Scale().to(device_type)\ntorch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)"]}
  - match: '^(params|parameters):'
    try:
      - |
        weight = torch.nn.Parameter(T([1.0, -2.0]))
        weight.grad = T([3.0, -4.0])
        [weight]
  - {in: '\.distributions\.', match: '^(loc|logits):', try: ["T([0.5, -1.0])", "T([[0.0], [2.0]])"]}
  - {in: '\.distributions\.', match: '^(probs|low|cov_diag):', try: ["T([0.25, 0.75])", "T([[0.5, 0.5], [0.875, 0.125]])"]}
  - {in: '\.distributions\.', match: '^temperature:', try: ["T(0.5)"]}
  - {in: '\.distributions\.', match: '^total_count:', try: ["3"]}
  - {in: '\.distributions\.', match: '^(df\d?|alpha|high|concentration0):', try: ["T([5.0, 6.0])"]}
  - {in: '\.distributions\.', match: '^(scale|rate|exponent):', try: ["T([1.5, 2.0])", "T([0.5, 1.25])"]}
  - {in: '\.distributions\.', match: '^concentration1?:', try: ["T([2.0, 3.0])", "T([4.0, 1.5])", "1.5"]}
  - {in: '\.distributions\.', match: '^(\w+_matrix|scale_tril|cov_factor):', try: ["T([[2.0, 0.5], [0.5, 1.0]])", "T([[2.0, 0.0], [0.5, 1.0]])"]}
  - {in: '\.distributions\.', match: '^(\w*distribution|p|q):', try: ["torch.distributions.Normal(T([0.0, 1.0]), T([1.0, 2.0]))", "torch.distributions.Normal(T([0.5, 0.5]), T([2.0, 1.0]))"]}
  - {in: '\.distributions\.', match: '^dim: *(int)?$', try: ["2", "0"]}
  - {in: &convolutions '^torch\._\w+\..*conv(?!ert|ex)', match: '^(input\w*|x|self):', try: ["torch.linspace(-1, 1, 32).reshape(1, 2, 4, 4).to(device_type)", "torch.linspace(-1, 1, 128).reshape(1, 2, 4, 4, 4).to(device_type)"]}
  - {in: *convolutions, match: '^(weight\w*|w):', try: ["torch.linspace(-1, 1, 24).reshape(3, 2, 2, 2).to(device_type)", "torch.linspace(-1, 1, 48).reshape(3, 2, 2, 2, 2).to(device_type)"]}
  - {in: *convolutions, match: '^bias:', try: ["T([0.5, -1.0, 2.0])"]}
  - {in: *convolutions, match: '^(stride|dilation):', try: ["[1]", "[2]"]}
  - {in: *convolutions, match: '^(output_)?padding:', try: ["[0]", "[1]"]}
  - {in: *convolutions, match: '^groups:', try: ["1"]}
  - {in: *convolutions, match: '^(is_)?transposed:', try: ["False"]}
  - {match: '^(base_lr|lr):', try: ["0.05"]}
  - {match: '^(max_lr|gamma|amount|momentum|dropout|sparsity):', try: ["0.5"]}
  - {match: '^(total_steps|T_max|T_0|total_iters|steps):', try: ["6"]}
  - {match: '^(dim|axis|dim1|start_dim|dimension):(?! (List\[)?Tensor)', try: ["1", "0"]}
  - {match: '^(dim0|idx|i|batch_dim):|^index: (int|$)', try: ["0", "1"]}
  - {match: '^strides?: *$', in: 'rebuild|strided', try: ["(2, 1)", "(1,)"]}
  - {match: '^storage_offset: *$', try: ["0"]}
  - {match: '^layout: *$', try: [torch.strided]}
  - {match: '^requires_grad: *$', try: ["False", "True"]}
  - {match: '^(dims|axes):', try: ["(1, 0)", "(0,)"]}
  - {match: '^reduction:', try: ['"sum"', '"none"']}
  - {match: '^reduce: str', try: ['"sum"', '"amax"']}
  - {match: '^nonlinearity:', try: ['"relu"', '"tanh"']}
  - {match: '^(batch|sample|event)_shape:', try: ["torch.Size([3, 2])", "torch.Size([3])", "torch.Size([3, 2, 2])"]}
  - {match: '^(shape|size|sizes|\w+_shape):', try: ["(2, 2)", "(4,)", "2"]}
  - {match: '^(kernel_size|output_size|padding|\w+_channels|\w+_features|\w+_size|num_\w+|\w+_dim|\w+_factor|n|k|d_model|nhead):(?! (Optional\[)?(torch\.)?Tensor)', try: ["2", "1", "4"]}
  - {match: '^mixture_distribution:', try: ["torch.distributions.Categorical(T([0.25, 0.75]))"]}
  - {match: '^(transforms|tseq|parts):', try: ["[torch.distributions.ExpTransform()]"]}
  - {match: '^cseq:', try: ["[torch.distributions.constraints.positive]"]}
  - {match: '^(dataset|datasets): *$', try: *datasets}
  - {match: '^(data_source|batch):', try: ["[10, 20, 30, 40]"]}
  - {match: '^lengths:', try: ["[2, 2]", "[2, 1]", "torch.tensor([2, 1])"]}
  - {match: '^(gm|graph_module):|^module:.*GraphModule', try: ["torch.fx.symbolic_trace(Scale().to(device_type))"]}
  - in: 'nn\.utils\.'
    match: '^(module|model):'
    try:
      - make_linear()
      - torch.nn.utils.prune.l1_unstructured(make_linear(), "weight", 0.5)
      - torch.nn.utils.weight_norm(make_linear())
      - torch.nn.utils.spectral_norm(make_linear())
      - torch.nn.utils.parametrize.register_parametrization(make_linear(), "weight", torch.nn.Tanh())
  - {in: '\.jit\.', match: '^(mod|m|script_module):', try: ["torch.jit.script(Scale().to(device_type).eval())", "Scale().to(device_type)"]}
  - {match: '^linear:', try: ["make_linear()"]}
  - {match: '^relu:', try: ["torch.nn.ReLU()"]}
  - {in: '\.autograd\.', match: '^(outputs|tensors):', try: ["x = T([0.5, -1.5]).requires_grad_()\n(x**3).sum()"]}
  - {in: '\.autograd\.', match: '^inputs: .*Tensor', try: ["x = T([0.5, -1.5]).requires_grad_()\nx"]}
  - {in: 'nn\.utils\.', match: '^(name|tensor_name):', try: ['"weight"']}
  - {match: '^(module|mod|model|root|m|\w+_module|\w+_model):(?! (str|type))', try: ["Scale().to(device_type)", "make_linear()", "torch.nn.Sequential(make_linear(), torch.nn.ReLU())"]}
  - {in: 'grad', match: '^(primals|tangents|inputs|args):', try: ["(T([[0.5, -1.5], [2.0, 0.25]]),)", "(T([0.5, -1.5], dtype=torch.float64).requires_grad_(),)"]}
  - {match: '^(example_inputs|example_args|primals|tangents|inputs|args):', try: ["(T([[0.5, -1.5], [2.0, 0.25]]),)", "(T([0.5, -1.5]).requires_grad_(),)"]}
  - {match: '^arg: *$', try: ["T([[0.5, -1.5], [2.0, 0.25]])", "2", "[1, 2]"]}
  - {match: '^kwargs:', try: ["{}"]}
  - {in: 'sparse\w*$', match: '^tensors:', try: ["[T([1.0, 0.0, 2.0]).to_sparse(), T([0.0, -4.0]).to_sparse()]"]}
  - {match: '^(tensors|sequences|tensor_list):', try: ["[T([1.0, 2.0]), T([3.0, -4.0])]"]}
  - {match: '^\w*(mask|condition):', try: ["T([[True, False], [False, True]])", "T([[1.0, 0.0], [0.0, 1.0]])"]}
  - {match: '^out: *$', try: ["torch.empty(0).to(device_type)"]}
  - {match: '^(index|(\w+_)?indices): (torch\.)?Tensor', try: ["T([1, 0])", "T([[1, 0], [0, 0]])"]}
  - match: '^(other|y|x2|input2|tensor1|tensor2|mat2|vec2?|end|src|source|target|exponent|B|v|t|default_mask|weight):( *$|.*Tensor)'
    try:
      - T([[0.5, 2.0], [-1.0, 4.0]])
      - T([[0.5, 0.75], [0.125, 1.0]])
      - T([1.0, 0.5])
      - T([0, 1])
      - T([[1, 2], [2, 3]])
  - {match: '^(input|flat|x|x1|input1|tensor|A|data|query|key|value|self): *$', try: *tensors}
  - {match: '^(src|code|source_code): *(str)?$', try: ['"def forward(self, x): return x"', '"def forward(self, x): return -x"']}
  - {match: '^import_\w+: *str$', try: ['"from math import inf"', '"import math"']}
  - {match: '^(\w+_)?(msg|message|reason): *(Optional\[)?str', try: ['"size is out of range"', '"rank mismatch"']}
  - {match: '^(requester|owner|caller|role)(_name)?: *(str)?$', try: ['"trainer"', '"evaluator"']}
  - {match: '^(\w+_)?(fqn|param_name|qualified_name): *str$', try: ['"weight"', '"bias"']}
  - {match: '^(\w+_)?loc: .*\bstr\b', try: ['"model.py:7"', '"model.py:9"']}
  - {match: '^(base|root_module): *str$', try: ['"self"']}
  - {match: '^(error|exc|exception)_(type|class|cls):', try: [ValueError, KeyError]}
  - {match: '^exc_info:', try: ['(ValueError, ValueError("broken"), None)', '(KeyError, KeyError("weight"), None)']}
  - {match: '^\w*(name|key|prefix|label): *$', try: ['"name"']}
  - {match: '^(enabled?|mode|flag|b|value|val): *$', try: ["True", "False"]}
  - {match: '^(\w*expr|symbol): *$', try: *expressions}
  - {match: '^\w*(stack_trace|traceback):', try: ['''File "model.py", line 7, in forward\n    return x * 2''']}
  - {match: '^(type_expr|annotation|\w+_type): *(typing\.)?(Optional\[)?(typing\.)?(Any\]?)?$', try: [torch.Tensor, int]}
  - {match: '^class_name:', try: ['"Example"']}
  - {match: '^bases:', try: ["()", "(torch.Tensor,)"]}
  - {match: '^class_namespace:', try: ['{"size": 3}']}
  - {match: '^(\w+_(fn|func|function)|(fn|func)_(?!name|arg|kwarg)\w+): *((typing\.)?Any)?$', try: [scaled_relu, sum_of_cubes, torch.neg]}
  - {match: '^\w+_(dict|map|mapping): *((typing\.)?Any)?$', try: ['{"name": 1, "weight": 2}']}
  - {match: '^(keys|\w*names): *$', try: ['["name", "weight"]']}
  - {match: '^(iterable|iterator|seq|sequence|items): *$', try: ["[10, 20, 30]", "[T([1.0, 2.0]), T([3.0, -4.0])]"]}
  - {match: '^(batch_sizes|lengths):.*Tensor', try: ["torch.tensor([1, 1])", "torch.tensor([2, 1])", "torch.tensor([2, 2])"]}
  - {match: '^qconfig:', try: ["torch.ao.quantization.default_qat_qconfig"]}
  - {match: '^(\w+_)?queue:', try: ["requests = queue.Queue()\nrequests"]}
  - {match: '^seed:', try: ["42"]}
  - {in: 'rng', match: '^\w*state: .*Tensor', try: ["torch.Generator().manual_seed(42).get_state()"]}
  - {match: '^state_dict:', try: ['{"weight": T([0.5, -1.5])}', '{"model": {"weight": T([0.5, -1.5])}, "step": 3}']}
  - {match: '^(\w+_)?rank: *(int)?$', try: ["0", "1"]}
  - {match: '^(rank|worker)_id: *$', try: ["1", "0"]}
  - {match: '^(\w+_)?world_size:', try: ["1", "2"]}
  - {match: '^(\w+_)?(msg|message|text|line|entry|string|str): *$', try: ['"name"', '"weight"']}

# Rules that come before `arguments` for the fields of a dataclass or named tuple, which only stores them.
# Those with `only: loopback` also apply to another class whose constructor calls nothing.
data_fields:
  - {match: '^(\w*_)?(host|hostname|addr|endpoint):', only: loopback, try: ['"localhost"']}
  - {match: '^(\w*_)?port:', only: loopback, try: ["0"]}
  - {match: '^file(name)?:', only: source_name, try: ['"model.py"']}
  - {match: '^\w*offsets?: (torch\.)?Size$', try: ["torch.Size([0, 0])", "torch.Size([1, 0])"]}
  - {match: ': (torch\.)?Size$', try: ["torch.Size([3, 2])", "torch.Size([2, 2])"]}
  - {match: '^value: *$', try: ["3", "0.5"]}
  - {match: '^pid:', only: own_process, try: ["os.getpid()"]}

# Defaults that no generated call keeps, with the values that replace them. Inductor needs a compiler for the device.
overridden_defaults:
  "'inductor'": ['"eager"']

# Values that an API's argument validation may reject.
bad_values: ["-1", '"invalid"', "0", "[]", "None", "2.5"]

# Global state: the expression that reads each setting, and its setter.
switches:
  torch.is_grad_enabled(): torch.set_grad_enabled
  torch.is_inference_mode_enabled(): ""
  torch.is_anomaly_enabled(): torch.set_anomaly_enabled
  torch.get_default_dtype(): torch.set_default_dtype
  torch.are_deterministic_algorithms_enabled(): torch.use_deterministic_algorithms
  torch.is_warn_always_enabled(): torch.set_warn_always
  torch.autograd.is_multithreading_enabled(): torch.autograd.set_multithreading_enabled
  torch._C._is_torch_function_enabled(): ""
  torch.sparse.check_sparse_tensor_invariants.is_enabled(): torch._C._set_check_sparse_tensor_invariants
  torch.initial_seed(): ""

# Statements that call a function returned by the API.
callables:
  - output = {it}(T([[0.5, -1.5], [2.0, 0.25]]))
  - output = [{it}(step) for step in range(6)]
  - output = {it}(scaled_relu)(T([[0.5, -1.5], [2.0, 0.25]]))
  - output = {it}()

# Typical uses of a package. For an API whose module matches `in`, the search records the arguments that reach it while
# `run` executes, and reads receivers and arguments from the variables.
workloads:
  - in: 'fx\.experimental|_guards|_subclasses|_sympy'
    run: |
      x = T([[0.5, 0.0], [2.0, 0.25], [0.0, -1.5]])
      gm = torch.fx.experimental.proxy_tensor.make_fx(select_nonzero, tracing_mode="symbolic")(x)
      shape_env = gm.shape_env
      nodes = list(gm.graph.nodes)
      placeholders = [nodes[0].meta["val"]]
      sources = [torch._dynamo.source.LocalSource("x")]
      args = [x]
      sym_int = placeholders[0].shape[0]
      sym_bool = sym_int > 2
      example_value = nodes[-2].meta["val"]
      bindings = nodes[-2].meta["unbacked_bindings"]
      shape_env.produce_guards(placeholders, sources, ignore_static=False)
  - in: 'symbolic_shapes|sym_node'
    run: |
      shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
      unbacked_int = shape_env.create_unbacked_symint()
      unbacked_bool = unbacked_int > 2
      torch._check(unbacked_int >= 0)
  - in: 'torch\.fx\.(?!experimental)'
    run: |
      root = Scale().to(device_type)
      tracer = torch.fx.Tracer()
      graph = tracer.trace(root)
      nodes = list(graph.nodes)
      gm = torch.fx.GraphModule(root, graph)
      text = gm.print_readable(print_output=False)
      activations = torch.fx.Interpreter(gm).run(T([[0.5, -1.5], [2.0, 0.25]]))
      flat_gm = torch.fx.symbolic_trace(lambda pair: math.sqrt(pair[0]) + pair[1], {"pair": [torch.fx.PH, torch.fx.PH]})
  - in: 'distributed\.checkpoint'
    run: |
      directory = make_temp_directory(self)
      state_dict = {"weight": T([[1.0, -2.0], [0.5, 3.0]]), "step": 3}
      metadata = torch.distributed.checkpoint.save(state_dict, checkpoint_id=directory, no_dist=True)
      planner = torch.distributed.checkpoint.DefaultLoadPlanner()
      target = {"weight": T([[0.5, 2.0], [-1.0, 4.0]]), "step": 0}
      torch.distributed.checkpoint.load(target, checkpoint_id=directory, planner=planner, no_dist=True)
      plan = planner.create_local_plan()
  - in: 'torch\.jit'
    run: |
      module = torch.jit.script(Scale().to(device_type))
      function = torch.jit.script(scaled_relu)
      traced = torch.jit.trace(Scale().to(device_type), T([[0.5, -1.5], [2.0, 0.25]]), check_trace=False)
      loaded = torch.jit.load(io.BytesIO(module.save_to_buffer()))
  - in: 'autograd\.profiler'
    run: |
      x = torch.tensor([[0.5, -1.5], [2.0, 0.25]])
      profiler = torch.autograd.profiler.profile(record_shapes=True)
      with profiler, torch.autograd.profiler.record_function("region"):
          scaled_relu(x)
      events = profiler.function_events
      averages = events.key_averages()
      table = averages.table()
  - in: '^torch\.profiler'
    run: |
      x = torch.tensor([[0.5, -1.5], [2.0, 0.25]])
      profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], with_stack=True)
      with profiler:
          scaled_relu(x)
      events = profiler.events()
  - in: 'utils\.data'
    run: |
      dataset = torch.utils.data.TensorDataset(torch.tensor([1.0, 2.0, 3.0, 4.0]))
      loader = torch.utils.data.DataLoader(dataset, batch_size=2)
      iterator = iter(loader)
      batches = list(torch.utils.data.DataLoader(torch.utils.data.datapipes.iter.IterableWrapper([1, 2, 3]), 2))
  - in: 'torch\.(_utils|_tensor|storage|serialization|nn\.parameter)$'
    run: |
      state = torch.load(serialize_to_buffer({"weight": torch.nn.Parameter(T([1.0, -2.0]))}))
      duplicate = copy.deepcopy(state)
# Uses of a package's public interface that make it call its own functions. Each entry of `run`, after `setup`, is a
# workload, which serves only the APIs that it reaches. Its last statement may raise.
use_cases:
  - in: &symbolic_modules 'symbolic_shapes|sym_node|_sympy|recording'
    setup: |
      shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
      rows = create_size(shape_env, "rows", 8)
      columns = create_size(shape_env, "columns", 4)
    run:
      - int(rows)
      - float(rows / 2)
      - bool(rows == columns * 2)
      - bool(rows <= columns)
      - bool(rows >= 3)
      - "bool(rows % columns == 0)\nbool(rows // columns * columns == rows)"
      - "bool(rows % 4 == 0)\nbool(rows == 8)"
      - "bool(rows < 10)\nshape_env.format_guards(verbose=True)"
      - "bool(rows < 10)\nshape_env.get_nontrivial_guards()"
      - "bool(rows < 10)\nshape_env.get_pruned_guards([rows])"
      - "shape_env.freeze()\nbool(rows < 10)"
      - torch.fx.experimental.symbolic_shapes.guard_size_oblivious(torch.sym_max(rows, 1) == rows)
      - torch.fx.experimental.symbolic_shapes.constrain_range(rows, min=3, max=10)
      - torch.fx.experimental.symbolic_shapes.constrain_unify(rows, 8)
      - torch.fx.experimental.symbolic_shapes.check_consistent(rows, columns * 2)
      - torch.fx.experimental.symbolic_shapes.cast_symbool_to_symint_guardless(rows > columns)
      - torch.fx.experimental.symbolic_shapes.eval_is_non_overlapping_and_dense([rows, columns], [columns, 1])
  - in: *symbolic_modules
    setup: |
      shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
      count = shape_env.create_unbacked_symint()
      total = shape_env.create_unbacked_symint()
    run:
      - torch._check_is_size(count, max=8)
      - torch._check(count == 4)
      - torch._check(total == count)
      - torch._check(total == count * 2)
      - torch._check(count == create_size(shape_env, "size", 8))
      - "torch._check(count < total)\nbool(count <= total)"
      - "torch._check_is_size(count)\nbool(count == 1)"
      - torch.fx.experimental.symbolic_shapes.constrain_range(count, min=2, max=10)
  - in: *symbolic_modules
    setup: shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv(should_record_events=True, tracked_fakes=[])
    run: ['bool(create_size(shape_env, "size", 8) < 10)']
  - in: 'symbolic_shapes|_guards|_subclasses'
    setup: |
      shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
      source = torch._dynamo.source.LocalSource("x")
      fake_mode = torch._subclasses.FakeTensorMode(shape_env=shape_env)
      x = fake_mode.from_tensor(T([[0.5, 0.0], [2.0, 0.25], [0.0, -1.5]]), source=source)
    run:
      - "bool(x.shape[0] / 2 < 2.5)\nshape_env.produce_guards_verbose([x], [source], langs=(\"verbose_python\", \"cpp\"))"
      - "bool(x.shape[0] > 2)\nshape_env.evaluate_guards_for_args([x], [torch.ones(4, 2)])"
      - "bool(x.shape[0] % 3 == 0)\nshape_env.produce_guards([x], [source])\nshape_env.dim_constraints.solve()"
      - |
        bool(x.shape[0] < 5)
        bounds = torch.fx.experimental.symbolic_shapes.StrictMinMaxConstraint(False, torch.utils._sympy.value_ranges.ValueRanges(2, 10))
        context = torch.fx.experimental.symbolic_shapes.StatelessSymbolicContext([torch.fx.experimental.symbolic_shapes.DimDynamic.DYNAMIC] * 2, constraint_sizes=[bounds, None])
        shape_env.produce_guards([x], [source], input_contexts=[context])
      - |
        y = fake_mode.from_tensor(torch.ones(3, 4), source=torch._dynamo.source.LocalSource("y"))
        sources = [source, torch._dynamo.source.LocalSource("y")]
        rows = [torch._dynamo.source.TensorPropertySource(item, torch._dynamo.source.TensorProperty.SIZE, 0) for item in sources]
        equalities = torch.fx.experimental.symbolic_shapes.EqualityConstraint(False, [tuple(rows)], [], [], set())
        shape_env.produce_guards([x, y], sources, equalities_inputs=equalities)
      - shape_env.bind_symbols([x], [torch.ones(4, 2)])
      - shape_env.create_symbolic_sizes_strides_storage_offset(torch.ones(2, 3)[1:].t(), torch._dynamo.source.LocalSource("y"))
      - "indices = x.nonzero()\ntorch.fx.experimental.symbolic_shapes.compute_unbacked_bindings(shape_env, (indices,))"
  - in: 'symbolic_shapes|_guards'
    setup: |
      gm = torch.fx.experimental.proxy_tensor.make_fx(lambda x: x.nonzero(), tracing_mode="symbolic")(T([0.5, 0.0, 2.0]))
      x = list(gm.graph.nodes)[0].meta["val"]
      x.nonzero_memo = None
      enter_context(self, x.fake_mode)
    run:
      - torch.fx.experimental.symbolic_shapes.PropagateUnbackedSymInts(gm).run(x)
  - in: 'torch\.fx\.(?!experimental)'
    setup: |
      x = T([[0.5, -1.5], [2.0, 0.25]])
      gm = torch.fx.symbolic_trace(Scale().to(device_type))
      nodes = list(gm.graph.nodes)
    run:
      - torch.fx.Transformer(gm).transform()
      - torch.fx.Interpreter(gm).boxed_run([x])
      - "enter_context(self, torch.fx.traceback.preserve_node_meta())\ninterpreter = torch.fx.Interpreter(gm)\ninterpreter.run(x)"
      - copy.deepcopy(gm)
      - str(gm.graph)
      - "nodes[-1].args = (nodes[2],)\ngm.graph.eliminate_dead_code()"
      - nodes[2].replace_all_uses_with(nodes[0])
      - nodes[2].normalized_arguments(gm)
      - "nodes[2].stack_trace = 'File \"model.py\", line 7, in forward\\n    return x * 2'\ngm.print_readable(False, colored=True)"
  - in: 'torch\.fx\.(?!experimental)'
    setup: tracer = torch.fx.Tracer()
    run:
      - 'tracer.trace(lambda x, *args, scale=2, **kwargs: x.neg()[1:, ...] * scale + args[0])'
      - 'tracer.trace(lambda x, flag, bias: x + torch.ones(2), {"flag": True, "bias": None})'
      - 'tracer.trace(lambda pair: pair[0] + pair[1], {"pair": [torch.fx._symbolic_trace.PHWithMeta("first"), torch.fx.PH]})'
      - |
        graph = tracer.trace(lambda pair: {"sum": pair[0] + pair[1]}, {"pair": [torch.fx.PH, torch.fx.PH]})
        torch.fx.Interpreter(torch.fx.GraphModule({}, graph)).run([T([1.0, 2.0]), T([3.0, -4.0])])
  - in: 'nn\.modules\.module|utils\.hooks'
    setup: |
      module = Scale().to(device_type)
      x = T([[0.5, -1.5], [2.0, 0.25]]).requires_grad_()
    run:
      - module.half()
      - "module(x).sum().backward()\nmodule.to(torch.float16)"
      - repr(torch.nn.Sequential(module))
      - list(torch.nn.Sequential(module, module).named_parameters())
      - module.load_state_dict(module.state_dict())
      - 'module.load_state_dict({"weight": T([1.0]), "extra": T([3.0])})'
      - "module.register_backward_hook(lambda *args: None)\nmodule(x)"
      - "module.register_full_backward_hook(lambda *args: None)\nmodule.register_full_backward_pre_hook(lambda *args: None)\nmodule(x)"
      - "module.register_forward_pre_hook(lambda _, args: args[0] + 1)\nmodule.register_forward_hook(lambda _, args, output: -output)\nmodule(x)"
      - "module.register_load_state_dict_pre_hook(lambda *args: None)\nmodule.load_state_dict(module.state_dict())"
      - torch.jit.trace(module, x, check_trace=False)
  - in: 'torch\.nn\.(modules\.(?!module)|utils|parameter|init)'
    setup: x = torch.linspace(-1, 1, 12).reshape(1, 2, 2, 3).to(device_type)
    run:
      - torch.nn.Conv2d(2, 1, 2, padding=(1, 0), padding_mode="reflect").to(device_type)(x)
      - torch.nn.AdaptiveAvgPool2d((1, None))(x)
      - torch.nn.LazyLinear(2, device=device_type)(x)
      - torch.nn.BatchNorm2d(2).to(device_type)(x)
      - torch.nn.utils.rnn.unpack_sequence(torch.nn.utils.rnn.pack_sequence([T([3.0]), T([1.0, 2.0])], False))
  - in: 'torch\.(_utils|_tensor|storage|serialization|nn\.parameter)$'
    setup: x = T([[0.0, 1.5], [2.0, 0.0]])
    run:
      - torch.load(serialize_to_buffer(x[1:].requires_grad_()))
      - torch.load(serialize_to_buffer(x.to(torch.uint16)))
      - torch.load(serialize_to_buffer(x.to("meta")))
      - torch.load(serialize_to_buffer(x.to_sparse()))
      - torch.load(serialize_to_buffer(x.to_sparse_csr()))
      - torch.load(serialize_to_buffer(torch.quantize_per_tensor(x, 0.5, 1, torch.quint8)))
      - torch.load(serialize_to_buffer(torch.quantize_per_channel(x, T([0.5, 0.25]), T([1, 0]), 0, torch.quint8)))
      - torch.load(serialize_to_buffer(torch.nested.nested_tensor([x[0], x[1, :1]])))
      - "weight = torch.nn.Parameter(x)\nweight.tag = \"shared\"\ntorch.load(serialize_to_buffer(weight))"
      - torch.load(serialize_to_buffer(x), map_location=device_type)
      - "tagged = x.as_subclass(TensorSubclass)\ntagged.tag = \"shared\"\ncopy.copy(tagged)"
      - copy.deepcopy(x.storage())
      - x.storage().int()
      - "storage = x.storage()\nstorage[-1] = storage[1]"
  - in: 'distributed\.checkpoint'
    setup: |
      directory = make_temp_directory(self)
      state_dict = {"weight": T([[1.0, -2.0], [0.5, 3.0]]), "bias": T([0.25, -0.25]), "step": 3}
    run:
      - |
        writer = torch.distributed.checkpoint.FileSystemWriter(directory, thread_count=2)
        planner = torch.distributed.checkpoint.DefaultSavePlanner(enable_plan_caching=True)
        patch_dict(self, planner._cached_save_plan)
        torch.distributed.checkpoint.save(state_dict, storage_writer=writer, planner=planner, no_dist=True)
      - |
        torch.distributed.checkpoint.save(state_dict, checkpoint_id=directory, no_dist=True)
        reader = torch.distributed.checkpoint.FileSystemReader(directory)
        torch.distributed.checkpoint.load(state_dict, storage_reader=reader, no_dist=True)
      - |
        torch.distributed.checkpoint.save(state_dict, checkpoint_id=directory, no_dist=True)
        path = os.path.join(directory, "model.pt")
        torch.distributed.checkpoint.format_utils.dcp_to_torch_save(directory, path)
      - |
        path = os.path.join(make_temp_directory(self), "model.pt")
        torch.save({"weight": torch.tensor([[3.0, 4.0], [5.0, 6.0]])}, path)
        torch.distributed.checkpoint.format_utils.torch_save_to_dcp(path, directory)
  - in: 'torch\.jit'
    setup: |
      module = Scale().to(device_type)
      x = T([[0.5, -1.5], [2.0, 0.25]])
    run:
      - torch.jit.trace(scaled_relu, x)
      - 'torch.jit.trace(lambda x: x + torch.rand(2).to(x.device), x)'
      - repr(torch.jit.trace(module, x))
      - torch.jit._get_trace_graph(module, (x,), return_inputs=True)
      - torch.jit.trace(torch.jit.script_if_tracing(scaled_relu), x, check_trace=False)
  - in: 'utils\.data|torch\._utils$'
    setup: dataset = torch.utils.data.TensorDataset(torch.tensor([1.0, 2.0, 3.0, 4.0]))
    run:
      - "iterator = iter(torch.utils.data.DataLoader(dataset, batch_size=2))\nnext(iterator)"
      - "iterator = iter(torch.utils.data.DataLoader(torch.utils.data.datapipes.iter.IterableWrapper([1, 2, 3]), 2))\nnext(iterator)"
# Workloads that are run only if nothing else gives a test.
slow_workloads:
  - in: 'fx\.|_guards|_subclasses|_sympy|[._]export'
    run: |
      dynamic_shapes = ({0: torch.export.Dim("batch", min=3, max=8)},)
      torch.export.export(torch.nn.Tanh(), (torch.ones(4, 2),), dynamic_shapes=dynamic_shapes, strict=False)
  - in: 'symbolic_shapes|[._]export'
    run: torch.export.export(SelectByValue(), (torch.tensor([2]),), strict=False)
# Statements that enter the context in which the functions of a package are meant to run.
contexts:
  - in: 'fx\.experimental|_guards|_subclasses'
    run: |
      fake_mode = torch._subclasses.FakeTensorMode(shape_env=torch.fx.experimental.symbolic_shapes.ShapeEnv())
      context = torch._guards.TracingContext(fake_mode)
      enter_context(self, torch._guards.tracing(context))

# Statements that enter a mode, for an API whose source matches `mentions`. Only state in a variable is observed.
modes:
  - {mentions: '(?i)fake_?(tensor_?)?mode', run: "enter_context(self, torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True))"}
  - {mentions: 'TracingContext', run: "context = torch._guards.TracingContext(None)\nenter_context(self, torch._guards.tracing(context))"}
  - {mentions: 'CompileContext', run: "context = torch._guards.CompileContext(torch._guards.CompileId(1, 2))\nenter_context(self, torch._guards.compile_context(context))"}
  - {mentions: 'skip_data', run: "enter_context(self, torch.serialization.skip_data())"}
  - {mentions: 'has_preserved_node_meta|get_current_meta', run: "enter_context(self, torch.fx.traceback.preserve_node_meta())"}
  - {mentions: 'is_grad_enabled', run: "enter_context(self, torch.no_grad())"}

# Conversions of a CPU tensor `{it}` to a kind that a device may lack, for an API whose source matches `mentions`.
tensor_kinds:
  - {mentions: 'sparse', make: "{it}.to_sparse()"}
  - {mentions: 'sparse_csr', make: "{it}.to_sparse_csr()"}
  - {mentions: 'complex|is_conj', make: "{it}.to(torch.complex64)"}
  - {mentions: 'torch\.(float64|double)\b', make: "{it}.double()"}
  - {mentions: 'torch\.bool\b|is_boolean', make: "{it}.bool()"}
  - {mentions: 'is_quantized', make: "torch.quantize_per_tensor({it}.float(), 0.5, 1, torch.quint8)"}
  - {mentions: 'is_nested', make: "torch.nested.nested_tensor(list({it}))"}
  - {mentions: "is_meta|'meta'", make: '{it}.to("meta")'}

# Statements that trace `function`, for a predicate whose name matches `in`.
tracers:
  - {in: 'jit|tracing', run: "torch.jit.trace(function, T([0.5, -1.5]), check_trace=False)"}
  - {in: 'fx', run: "torch.fx.symbolic_trace(function)"}

# Statements that trigger a global hook, which has no receiver.
alone:
  trigger:
    - "x = T([[0.5, -1.5], [2.0, 0.25]]).requires_grad_()\nScale().to(device_type)(x).sum().backward()"

# Receiver recipes by class or base class. A subclass's keys override those of its bases.
receivers:
  torch.Tensor:
    name: tensor
    make:
      - T([[0.5, -1.5], [2.0, 0.25]])
      - T([[0.75, 0.25], [0.25, 0.5]])
      - T([0.25, 0.75])
      - T([[3, 1], [2, 5]])
      - T([[1.5, 2.0], [3.0, 1.25]])
      - T([2.5])
      - T([[0.5, -1.5], [2.0, 0.25]]).requires_grad_() * 2
      - "weight = T([0.5, -1.5]).requires_grad_()\n(weight * weight).sum()"
      - T([1 + 2j, 3 - 1j]).conj()
      - torch.sparse_coo_tensor([[0, 1, 1], [2, 0, 2]], [3.0, 4.0, 5.0], (2, 3)).to(device_type).coalesce()
      - torch.sparse_coo_tensor([[1, 0, 1]], [3.0, 4.0, 5.0], (3,)).to(device_type)
      - torch.tensor([[0.0, 1.0], [2.0, 0.0]]).to_sparse_csr().to(device_type)
      - torch.tensor([[0.0, 1.0], [2.0, 0.0]]).to_sparse_csc().to(device_type)
      - torch.quantize_per_tensor(T([0.5, 1.5]), 0.5, 1, torch.quint8)
      - torch.nn.Parameter(T([1.0, -2.0]))
    variants:
      integers: T([[3, -1], [2, 5]], dtype=torch.int32)
      non_contiguous: T([[0.75, 0.125], [0.25, 0.5]]).t()
      empty_tensor: torch.empty(0, 2).to(device_type)
    trigger: ["({it} * 2).sum().backward()"]
  torch.storage.UntypedStorage:
    name: storage
    make: ["T([3, 1, 4, 1, 5, 9, 2, 6], dtype=torch.uint8).untyped_storage()"]
    variants:
      empty_storage: torch.empty(0, dtype=torch.uint8).to(device_type).untyped_storage()
      byte_boundaries: T([0, 1, 127, 128, 254, 255], dtype=torch.uint8).untyped_storage()
      all_byte_values: torch.arange(256).to(torch.uint8).to(device_type).untyped_storage()
      storage_slice: T([0, 1, 2, 3, 4, 5, 6, 7], dtype=torch.uint8).untyped_storage()[2:6]
    arguments:
      - {match: '^(other|src|source|input):', try: ["T([7, 6, 5, 4, 3, 2, 1, 0], dtype=torch.uint8).untyped_storage()"]}
      - {match: '^(value|size):', try: ["2"]}
  torch.storage.TypedStorage:
    name: storage
    make: ["T([0.5, -1.0, 2.0]).storage()", "{cls}([1, 0, 1])"]
    variants:
      empty_storage: torch.empty(0).to(device_type).storage()
      integers: T([3, -1, 2], dtype=torch.int32).storage()
    arguments:
      - {match: '^(other|src|source):', try: ["T([4.0, 5.0, 6.0]).storage()"]}
      - {match: '^(value|size):', try: ["2"]}
  torch._C.Generator:
    name: generator
    make: ["torch.Generator(device_type).manual_seed(7)"]
    views: ["{it}.initial_seed()"]
    arguments:
      - {match: '^\w*state:', try: ["torch.Generator(device_type).manual_seed(42).get_state()"]}
  torch.nn.modules.module.Module:
    name: module
    suffix: .to(device_type)
    make:
      - Scale().to(device_type)
      - Scale().to(device_type, torch.float16).eval()
      - |
        module = Scale().to(device_type)
        module(T([[0.5, -1.5], [2.0, 0.25]])).sum().backward()
      - "shared = Scale().to(device_type)\ntorch.nn.Sequential(shared, torch.nn.Tanh(), shared)"
      - ScriptedScale().to(device_type)
      - ScriptedScale().to(device_type, torch.float16).eval()
      - torch.jit.script(Scale().to(device_type))
      - |
        module = ScriptedScale().to(device_type)
        module.weight.grad = T([[0.5, -1.5], [2.0, 0.25]])
      - "shared = torch.jit.script(Scale().to(device_type))\ntorch.jit.script(torch.nn.Sequential(shared, torch.nn.Tanh(), shared))"
    settle: |
      for parameter in {it}.parameters():
          parameter.data.copy_(torch.linspace(-0.5, 1, parameter.numel()).view_as(parameter))
    use:
      - "x = T([[0.5, -1.5], [2.0, 0.25]])\noutput = {it}(x)"
      - "x = torch.linspace(-1, 1, 8).reshape(1, 2, 4).to(device_type)\noutput = {it}(x)"
      - "x = torch.linspace(-1, 1, 32).reshape(1, 2, 4, 4).to(device_type)\noutput = {it}(x)"
      - "x = torch.linspace(-1, 1, 128).reshape(1, 2, 4, 4, 4).to(device_type)\noutput = {it}(x)"
      - "x = T([[1, 0], [0, 0]])\noutput = {it}(x)"
      - "x = T([[0.75, 0.25], [0.25, 0.5]])\ny = T([[0.5, 0.75], [0.125, 1.0]])\noutput = {it}(x, y)"
      - "x = T([[0.5, -1.5], [2.0, 0.25]])\noutput = {it}.eval()(x)"
      - "x = T([[[0.5, -1.5]]])\nindices = T([[[1, 2]]])\noutput = {it}(x, indices)"
      - "x = T([[[[0.5, -1.5]]]])\nindices = T([[[[1, 6]]]])\noutput = {it}(x, indices)"
      - "x = T([[[[[0.5, -1.5]]]]])\nindices = T([[[[[1, 6]]]]])\noutput = {it}(x, indices)"
      - "x = T([[0.5, -1.5], [2.0, 0.25]])\ntarget = T([1, 0])\noutput = {it}(x, target)"
      - "x = T([[0.75, 0.25], [0.25, 0.5]])\noutput = {it}(x, x.flip(0), x * 2)"
    trigger:
      - "{it}(T([[0.5, -1.5], [2.0, 0.25]]))"
      - "x = T([[0.5, -1.5], [2.0, 0.25]]).requires_grad_()\n{it}(x).sum().backward()"
      - "{it}.state_dict()"
      - "{it}.load_state_dict({it}.state_dict())"
    views: ["list({it}.state_dict())", "[name for name, _ in {it}.named_children()]", "{it}.training"]
    arguments:
      - {match: '^target:( str|$)', try: ['"weight"', '"offset"', '"activation"']}
      - {match: '^(name|key):', try: ['"extra"', '"first"']}
      - {match: '^(module|m):', try: ["torch.nn.Tanh()"]}
      - {match: '^memo:.*Module', try: ["{next(module.children())}"]}
      - {match: '^modules:', try: ["[torch.nn.Tanh()]", '{"extra": torch.nn.Tanh()}']}
      - {match: '^(values|parameters|keys):', try: ["[torch.nn.Parameter(T([3.0]))]", '{"extra": torch.nn.Parameter(T([3.0]))}']}
      - {match: '^state_dict:', try: ["{name: value + 1 for name, value in module.state_dict().items()}", '{**module.state_dict(), "extra": T([3.0])}']}
      - {match: '^(dst_type|dtype):', try: [torch.float16]}
  torch.nn.modules.container.Sequential: {make: ["torch.nn.Sequential(make_linear(), torch.nn.ReLU())"]}
  torch.nn.modules.container.ModuleList: {make: ["torch.nn.ModuleList([make_linear(), torch.nn.ReLU()])"]}
  torch.nn.modules.container.ModuleDict: {make: ['torch.nn.ModuleDict({"first": make_linear(), "second": torch.nn.ReLU()})']}
  torch.nn.modules.container.ParameterList: {make: ["torch.nn.ParameterList([T([1.0, -2.0]), T([0.5])])"], views: ["len({it})"]}
  torch.nn.modules.container.ParameterDict: {make: ['torch.nn.ParameterDict({"first": T([1.0, -2.0]), "second": T([0.5])})'], views: ["list({it})"]}
  torch.nn.modules.lazy.LazyModuleMixin: {name: module}
  torch.ao.quantization.observer.ObserverBase:
    name: observer
    make: ["observer = {cls}().to(device_type)\nobserver(T([[0.5, -1.5], [2.0, 0.25]]))"]
    use: ["{it}(T([[0.5, -1.5], [2.0, 0.25]]))\noutput = {it}.calculate_qparams()"]
  torch.nn.utils.prune.BasePruningMethod:
    name: method
    make:
      - "module = make_linear()\nmethod = {cls}(torch.nn.utils.prune.L1Unstructured.apply(module, \"weight\", 0.5))"
      - "module = make_linear()\nmethod = {cls}.apply(module, \"weight\", 0.5)"
      - "module = make_linear()\nmethod = {cls}.apply(module, \"weight\", 0.5, 2, 0)"
      - "module = make_linear()\nmethod = {cls}.apply(module, \"weight\", T([[1.0, 0.0], [0.0, 1.0]]))"
      - "module = make_linear()\nmethod = {cls}.apply(module, \"weight\")"
      - "module = make_linear()\nmethod = torch.nn.utils.prune.L1Unstructured.apply(module, \"weight\", 0.5)"
    use: ["output = {it}.prune(T([[0.5, -1.5], [2.0, 0.25]]))"]
    arguments: [{match: '^module:', try: [module]}]
  torch.optim.optimizer.Optimizer:
    name: optimizer
    make:
      - |
        weight = torch.nn.Parameter(T([1.0, -2.0]))
        weight.grad = T([3.0, -4.0])
        {cls}([weight], lr=0.1)
      - |
        weight = torch.nn.Parameter(T([1.0, -2.0]))
        weight.grad = T([3.0, -4.0]).to_sparse()
        {cls}([weight], lr=0.1)
      - |
        weight = torch.nn.Parameter(T([1.0, -2.0]))
        weight.grad = T([3.0, -4.0])
        torch.optim.SGD([weight], lr=0.1)
    use: ["for _ in range(3):\n    {it}.step()\noutput = weight.detach()"]
    trigger: ["{it}.step()", "{it}.step(lambda: 1.0)", "{it}.state_dict()", "{it}.load_state_dict({it}.state_dict())"]
    arguments:
      - {match: '^param_group:', try: ['{"params": [torch.nn.Parameter(T([3.0]))], "lr": 0.5}']}
      - {match: '^state_dict:', try: ["state_dict = optimizer.state_dict()\nstate_dict[\"param_groups\"][0][\"lr\"] = 0.5\nstate_dict"]}
      - {match: '^closure:', try: ["lambda: 1.5"]}
  torch.optim.lr_scheduler.LRScheduler:
    name: scheduler
    use: ["output = []\nfor _ in range(4):\n    optimizer.step()\n    {it}.step()\n    output.append(optimizer.param_groups[0][\"lr\"])"]
    arguments:
      - {match: '^state_dict:', try: ['{**scheduler.state_dict(), "last_epoch": 3}']}
      - {match: '^metrics:', try: ["0.5"]}
  torch.distributions.distribution.Distribution:
    name: distribution
    use:
      - output = {it}.log_prob(T([0.25, 0.75]))
      - output = {it}.log_prob(T([1.0, 0.0]))
      - output = {it}.log_prob(T([2.0, 3.0]))
      - output = {it}.log_prob(T([[1.0, 0.0], [0.6, 0.8]]))
      - output = {it}.mean
    arguments:
      - match: '^value:'
        try: ["T([0.25, 0.75])", "T([1.0, 0.0])", "T([2.0, 3.0])", "T([1.0, 2.0])", "T([[2.0, 0.5], [0.5, 1.0]])", "T([[1.0, 0.0], [0.6, 0.8]])"]
  torch.distributions.transforms.Transform:
    name: transform
    make: ["torch.distributions.ExpTransform()"]
    use: ["output = {it}(T([[0.5, -1.5], [2.0, 0.25]]))", "output = {it}(T([[0.5, -1.5, 2.0]]))"]
  torch.distributions.constraints.Constraint:
    name: constraint
    use: ["output = {it}.check(T([-1.0, 0.0, 0.5, 1.0, 3.0]))", "output = {it}.check(T([[2.0, 0.5], [0.5, 1.0]]))"]
  torch.nn.utils.rnn.PackedSequence:
    name: packed
    make:
      - torch.nn.utils.rnn.pack_sequence([T([3.0]), T([1.0, 2.0])], enforce_sorted=False)
      - torch.nn.utils.rnn.pack_sequence([T([1.0, 2.0]), T([3.0])])
    arguments: [{match: '^value:', only: fields, try: [packed.data, "None"]}]
  torch.utils.data.sampler.Sampler: {name: sampler, use: ["output = list(itertools.islice({it}, 8))"]}
  torch.utils.data.dataset.Dataset: {name: dataset, use: ["output = {it}[1]", "output = list({it})"]}
  torch.utils.data.dataloader.DataLoader: {name: loader, use: ["output = list({it})"]}
  torch.jit.Future:
    name: future
    make: ["future = torch.futures.Future()\nfuture.set_result(T([1.0, -2.0]))", "torch.futures.Future()"]
    views: ["{it}.done()", "{it}.value()"]
  torch.fx.graph_module.GraphModule:
    make: ["torch.fx.symbolic_trace(Scale().to(device_type))"]
  torch.fx.graph.Graph:
    name: graph
    make:
      - torch.fx.symbolic_trace(scaled_relu).graph
      - |
        graph = torch.fx.Graph()
        graph.call_function(torch.neg, (graph.placeholder("x"),))
      - "gm = torch.fx.symbolic_trace(Scale().to(device_type))\ngm.graph"
      - torch.fx.Graph(Scale().to(device_type))
    views:
      - "[node.name for node in {it}.nodes]"
      - len({it}.nodes)
      - '[node.name for node in {it}.find_nodes(op="call_function", target=torch.neg)]'
    trigger: ['{it}.placeholder("extra")']
    invariants:
      - '"output" not in [node.op for node in {it}.nodes][:-1]'
      - all(used.graph is {it} and used < user for user in {it}.nodes for used in user.all_input_nodes)
    arguments:
      - {match: '^(\w*node|n|to_erase|result):', try: ["list(graph.nodes)[1]"]}
      - {match: '^op:', try: ['"placeholder"', '"output"']}
      - {match: '^(the_function):', try: [torch.sigmoid]}
      - {match: '^(target|\w+_name):', try: ['"extra"']}
      - {match: '^val_map:', only: filled_by_call, try: ["{}"]}
  torch.fx.node.Node:
    name: node
    make:
      - "graph = torch.fx.symbolic_trace(scaled_relu).graph\nlist(graph.nodes)[2]"
      - "graph = torch.fx.symbolic_trace(scaled_relu).graph\nlist(graph.nodes)[1]"
      - "graph = torch.fx.symbolic_trace(lambda x: torch.relu(x) + torch.neg(x)).graph\nlist(graph.nodes)[2]"
      - "graph = torch.fx.symbolic_trace(lambda x: torch.relu(x) + torch.neg(x)).graph\nlist(graph.nodes)[1]"
    invariants:  # a node's inputs precede it in its own graph, between the placeholders and the output
      - all(used in {it}.graph.nodes and used < user for user in {it}.graph.nodes for used in user.all_input_nodes)
      - list({it}.graph.nodes)[0].op == "placeholder" and list({it}.graph.nodes)[-1].op == "output"
    views: ["{it}.name", "{it}.op", "str({it}.args)", "str({it}.kwargs)"]
    arguments:
      - {match: '^(old_input|x):', try: ["node.prev", "node.next", "node.prev.prev"]}
      - {match: ':.*Node$', try: ["node.prev.prev"]}
      - {match: '^arg:', try: ["3"]}
  torch.fx.interpreter.Interpreter:
    name: interpreter
    make:
      - |
        traced = torch.fx.symbolic_trace(Scale().to(device_type))
        interpreter = {cls}(traced, garbage_collect_values=False)
        interpreter.run(T([[1.0, 2.0], [-1.0, 0.5]]))
      - "traced = torch.fx.symbolic_trace(Scale().to(device_type))\n{cls}(traced)"
    use: ["output = {it}.run(T([[0.5, -1.5], [2.0, 0.25]]))"]
    arguments:
      - {match: '^target:', try: ['"weight"', '"offset"', '"activation"', '"neg"', '"abs"', torch.neg, torch.abs]}
      - {match: '^arg:', try: ["T([[0.5, -1.5], [2.0, 0.25]])"]}
      - {match: '^args_list:', try: ["[T([[0.5, -1.5], [2.0, 0.25]])]"]}
      - {match: '^args: (\w+\.)?(Argument$|Optional|Union)', only: own_nodes, try: ["nodes = list(traced.graph.nodes)\n(nodes[0], nodes[1], 3)", "nodes = list(traced.graph.nodes)\n[nodes[2]]"]}
      - {match: '^(n|node):', try: ["list(traced.graph.nodes)[5]", "list(traced.graph.nodes)[2]"]}
  torch.fx._symbolic_trace.Tracer:
    name: tracer
    make:  # as during tracing, the graph has no output yet
      - |
        root = Scale().to(device_type)
        tracer = torch.fx.Tracer()
        graph = tracer.trace(root)
        graph.erase_node(list(graph.nodes)[-1])
    invariants: ['not hasattr({it}, "graph") or "output" not in [node.op for node in {it}.graph.nodes][:-1]']
    arguments:
      - {match: '^(m|mod):', try: [root.activation]}
      - {match: '^a:', try: [root.weight]}
      - {match: '^(kind|op):', try: ['"call_function"']}
      - {match: '^forward:', try: [root.activation.forward]}
      - {match: '^(target|root_fn):', try: [scaled_relu]}
      - {match: '^args: (?i:(typing\.)?tuple)\[(typing\.)?Any', try: ["x = torch.fx.Proxy(list(graph.nodes)[0], tracer)\n(x,)"]}
      - {match: '^args:', try: ["(2,)"]}
      - {match: '^node:', try: ["list(graph.nodes)[2]"]}
      - {match: '^is_module:', try: ["False"]}
  torch.fx.proxy.Proxy: {name: proxy, use: [], views: ["{it}.node.name", "{it}.node.op", "str({it}.node.kwargs)"]}
  torch.fx.experimental.symbolic_shapes.ShapeEnv:
    name: shape_env
    make:
      - |
        shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
        size = shape_env.create_symbol(4, torch._dynamo.source.ConstantSource("size"))
        shape_env.evaluate_expr(size < 10)
      - |
        shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
        size = shape_env.create_symbol(4, torch._dynamo.source.ConstantSource("size"))
        shape_env.evaluate_expr(sympy.Eq(size, 4))
      - |
        shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
        size = shape_env.create_unbacked_symint().node.expr
      - |
        shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
        size = shape_env.create_unbacked_symint().node.expr
        shape_env.defer_runtime_assert(size > 2, "size")
    attribute_variants:  # for a method that reads the attribute
      guards:
        empty_guard_list: torch.fx.experimental.symbolic_shapes.ShapeEnv()
        several_guards: |
          shape_env = torch.fx.experimental.symbolic_shapes.ShapeEnv()
          size = shape_env.create_symbol(4, torch._dynamo.source.ConstantSource("size"))
          shape_env.evaluate_expr(size < 10)
          shape_env.evaluate_expr(size > 3)
    trigger: ["{it}.evaluate_expr(size > 3)"]
    views: ["[str(guard.expr) for guard in {it}.guards]"]
    arguments:
      - {in: bool, match: '^\w+:.*(Expr|Basic)\b', only: booleans, try: ["size > 3", "size > 5"]}
      - {in: float, match: '^sym:', only: floats, try: ["torch.utils._sympy.functions.IntTrueDiv(size, 2)", "sympy.Float(2.0)"]}
      - {in: float, match: '^hint:', try: ["2.0"]}
      - {match: '^\w+:.*(Expr|Basic|SympyBoolean|_SympyT)\b(?!\])', try: ["size + 1", "size > 2"]}
      - {in: unbacked, match: '^\w+:.*Symbol$', try: ["shape_env.create_unbacked_symint().node.expr"]}
      - {match: '^\w+:.*Symbol$', try: [size]}
      - {match: '^symints:', try: ["[shape_env.create_symintnode(size, hint=4)]", '[create_size(shape_env, "columns", 6)]']}
      - {match: '^(val|value|hint):', try: ["5"]}
      - {match: '^code:', try: ['"2 < 3"']}
  torch.distributed.distributed_c10d.Store:
    name: store
    make:
      - "store = torch.distributed.HashStore()\nstore.set(\"first\", \"1\")"
      - "store = torch.distributed.HashStore()\nstore.set(\"first\", \"1\")\nstore.set_timeout(datetime.timedelta(seconds=30))"
    use: ["{it}.set(\"first\", \"1\")\noutput = {it}.get(\"first\")"]
    views: ["{it}.num_keys()", '{it}.get("first") if {it}.check(["first"]) else None', "{it}.timeout"]
    arguments:
      - {in: '[._](get|wait)$', match: '^(arg0|key): str', only: present_keys, try: ['"first"']}
      - {in: '[._](get|wait)$', match: '^(arg0|keys): .*\[str', only: present_keys, try: ['["first"]']}
      - {match: '^(arg0|key): str', try: ['"first"']}
      - {match: '^arg1: .*\[str', try: ['["2"]']}
      - {match: '^(arg0|keys): .*\[str', try: ['["first"]']}
  torch.distributed.checkpoint.planner.LoadPlanner: {name: planner}
  torch.distributed.checkpoint.planner.SavePlanner: {name: planner}
  torch.package.package_exporter.PackageExporter:
    name: exporter
    make:
      - |
        exporter = torch.package.PackageExporter(io.BytesIO())
        exporter.extern("math")
        exporter.mock("json")
        exporter.deny("random")
        exporter.save_source_string("name", "import json, math, random")
    views: ["sorted({it}.dependency_graph)", "len({it}.patterns)"]
  torch.package.package_importer.PackageImporter:
    name: importer
    make:
      - |
        buffer = io.BytesIO()
        with torch.package.PackageExporter(buffer) as exporter:
            exporter.save_pickle("name", "name", [1, 2])
            exporter.save_text("name", "weight", "some text")
        torch.package.PackageImporter(io.BytesIO(buffer.getvalue()))
  torch.onnx.ONNXProgram:  # needs onnxscript
    name: program
    make: ["x = T([[0.5, -1.5], [2.0, 0.25]])\ntorch.onnx.export(Scale().to(device_type).eval(), (x,), dynamo=True, optimize=False, verbose=False)"]
    views: ["[node.op_type for node in {it}.model.graph]"]
  onnx.onnx_ml_pb2.ModelProto: {views: ["[node.op_type for node in {it}.graph.node]", "[item.name for item in {it}.graph.input]"]}
  torch.utils._config_module.ConfigModule:
    name: config
    make:
      - "config = torch.fx.experimental._config\nself.addCleanup(config.load_config, config.save_config())"
      - "config = torch.fx.experimental._config\nenter_context(self, config.patch(print_specializations=True))"
    views: ["{it}.use_duck_shape"]
    arguments:
      - {match: '^(name|key|arg1):', try: ['"use_duck_shape"']}
      - {match: '^(value|arg2):', try: ["False"]}
      - {match: '^(\w*config|changes):', try: ['{"use_duck_shape": False}']}
  torch.jit.torch.jit.ScriptFunction: {name: function, make: ["torch.jit.script(scaled_relu)"]}
  torch.ao.quantization.qconfig.QConfig:
    views: ["type({it}.activation())", "{it}.activation().dtype", "type({it}.weight())", "{it}.weight().dtype"]
  torch.SymInt: &symbolic {views: ["{it}.node.hint"], arguments: [{match: '^other:', try: ["3", "2", '"name"']}]}
  torch.SymFloat: *symbolic
  torch.SymBool: *symbolic
  typing._GenericAlias: &alias {views: ["{it}.__origin__", "{it}.__args__"]}
  types.GenericAlias: *alias
  queue.Queue: {views: ["list({it}.queue)"]}
  builtins.type:
    name: example_class
    make: ['{cls}("Example", (), {"__init__": lambda self, size=3: setattr(self, "size", size)})']
  builtins.tuple:
    arguments: [{match: '^value:', try: ["{it}[1]"]}]
  builtins.dict:
    name: mapping
    make: ["mapping = {cls}()\nmapping[\"name\"] = \"value\"\nmapping[\"weight\"] = \"other\""]
  builtins.BaseException: {name: error}
