"""The names under which nove's classes and functions are imported and pickled."""

PUBLIC = """
    nove nove.autograd nove.errors nove.store nove.nn nove.nn.functional nove.nn.init nove.nn.lora
    nove.nn.utils nove.nn.utils.rnn nove.optim nove.optim.lr_scheduler nove.cuda nove.data
    nove.train nove.models nove.text nove.distributed nove.distributed.optim
    nove.vision nove.vision.datasets nove.vision.datasets.folder nove.vision.io nove.vision.ops
    nove.vision.transforms nove.vision.transforms.functional nove.vision.transforms.v2
    nove.vision.transforms.v2.functional nove.vision.models nove.vision.tv_tensors nove.vision.utils
    nove.special nove.linalg nove.fft nove.compiler nove.onnx
    nove.nn.attention nove.nn.utils.parametrize nove.nn.utils.parametrizations
    nove.func nove.distributions nove.distributions.constraints nove.distributions.transforms
"""
"""The public modules that have a file. What is in their `__all__` pickles under their name."""

DEFERRED = {
    "ops.arrangement": """atleast_1d atleast_2d atleast_3d block_diag cartesian_prod column_stack
        combinations diag_embed diagflat dsplit dstack fliplr flipud hsplit ravel rot90
        split_with_sizes tril_indices triu_indices unravel_index vander vsplit""",
    "ops.binary": """bitwise_left_shift bitwise_right_shift copysign float_power fmax fmin frexp gcd
        heaviside hypot isneginf isposinf lcm ldexp nextafter positive rsub signbit""",
    "ops.buffers": "UntypedStorage asarray frombuffer",
    "ops.calculus": "cumulative_trapezoid gradient trapezoid trapz",
    "ops.einsum": "einsum",
    "ops.histogram": "bincount bucketize histc histogram histogramdd isin unique_consecutive",
    "ops.matrix_spellings": """cholesky cholesky_inverse cholesky_solve det geqrf inverse logdet lu
        lu_solve lu_unpack matrix_exp matrix_power orgqr ormqr pca_lowrank pinverse qr slogdet svd
        svd_lowrank triangular_solve""",
    "ops.printing": "set_printoptions",
    "ops.products": """addbmm addmm addmv addr baddbmm cdist cross dist inner kron mv renorm
        tensordot trace vdot""",
    "ops.sampling": "binomial poisson",
    "ops.scan": "cummax cummin logcumsumexp",
    "ops.scatter": """argwhere diagonal_scatter fill index_copy index_fill index_reduce put
        scatter_reduce select_scatter slice_scatter take take_along_dim""",
    "ops.softmax": "log_softmax softmax",
    "ops.special": "digamma erfc i0 lgamma logaddexp logaddexp2 logit mvlgamma polygamma xlogy",
    "ops.spectrogram": """bartlett_window blackman_window hamming_window hann_window istft
        kaiser_window stft""",
    "ops.statistics": """aminmax corrcoef cov kthvalue median mode msort nanmean nanmedian
        nanquantile nansum quantile std_mean var_mean""",
    "ops.strides": "as_strided",
}
"""The files of ops that load on first use, with the names that each gives `nove` itself."""

DEFERRED_METHODS = {
    "ops.arrangement": """diag_embed diagflat dsplit fliplr flipud hsplit ravel rot90
        split_with_sizes vsplit""",
    "ops.binary": """__ilshift__ __irshift__ __lshift__ __rlshift__ __rrshift__ __rshift__
        bitwise_left_shift bitwise_right_shift copysign float_power fmax fmin frexp gcd heaviside
        hypot isneginf isposinf lcm ldexp nextafter positive signbit""",
    "ops.buffers": "untyped_storage",
    "ops.histogram": "bincount histc histogram unique_consecutive",
    "ops.matrix_spellings": """cholesky cholesky_inverse cholesky_solve det geqrf inverse logdet lu
        lu_solve matrix_exp matrix_power orgqr ormqr pinverse qr slogdet svd triangular_solve""",
    "ops.printing": "__repr__",
    "ops.products": "addbmm addmm addmv addr baddbmm cross dist inner kron mv renorm trace vdot",
    "ops.sampling": "cauchy_ exponential_ geometric_ log_normal_",
    "ops.scan": "cummax cummin logcumsumexp",
    "ops.scatter": """argwhere diagonal_scatter fill_diagonal_ index_copy index_copy_ index_fill
        index_fill_ index_reduce put scatter_reduce select_scatter slice_scatter take
        take_along_dim""",
    "ops.shared_memory": "is_shared share_memory_",
    "ops.softmax": "log_softmax softmax",
    "ops.special": "digamma erfc i0 lgamma logaddexp logaddexp2 logit mvlgamma polygamma xlogy",
    "ops.spectrogram": "istft stft",
    "ops.statistics": """aminmax corrcoef cov kthvalue median mode msort nanmean nanmedian
        nanquantile nansum quantile""",
    "ops.strides": "as_strided resize_ resize_as_ squeeze_ storage_offset t_ transpose_ unsqueeze_",
}
"""The same for the methods that each gives `Tensor`."""

ALIASES: dict[str, dict[str, str]] = {
    "nove.accelerator": {
        "nove.compat.switches": "current_accelerator",
        "nove.cuda": """device_count empty_cache is_available max_memory_allocated memory_allocated
            memory_reserved reset_peak_memory_stats synchronize""",
    },
    "nove.amp": {
        "nove": "autocast",
        "nove.compat.amp": "custom_bwd custom_fwd",
        "nove.optim.scaler": "GradScaler",
    },
    "nove.backends": {"nove.compat.backends": "cuda cudnn mkl mkldnn mps openmp"},
    "nove.cuda.amp": {"nove.compat.amp": "GradScaler autocast custom_bwd custom_fwd"},
    "nove.hub": {
        "nove.compat.hub": "download_url_to_file get_dir load_state_dict_from_url set_dir"
    },
    "nove.jit": {
        "nove.compat.jit": "ScriptModule annotate load save script trace",
        "typing": "Final",
    },
    "nove.multiprocessing": {
        "multiprocessing": "Pool Process Queue get_context set_start_method",
        "nove.compat.processes": "ProcessContext spawn",
    },
    "nove.profiler": {"nove.compat.profiler": "ProfilerActivity profile"},
    "nove.signal": {},
    "nove.signal.windows": {
        "nove.ops.signal_windows": """bartlett blackman cosine exponential gaussian general_cosine
            general_hamming hamming hann kaiser nuttall"""
    },
    "nove.testing": {"nove.compat.testing": "assert_close"},
    "nove.autograd.functional": {"nove.func.functional": "hessian hvp jacobian jvp vhp vjp"},
    "nove.data.transforms": {
        "nove.vision.transforms": """CenterCrop Compose InterpolationMode Lambda Normalize
            RandomCrop RandomHorizontalFlip RandomResizedCrop RandomVerticalFlip Resize ToTensor"""
    },
    "nove.nn.parallel": {"nove.distributed": "DistributedDataParallel", "nove.nn": "DataParallel"},
    "nove.nn.parameter": {
        "nove.nn": "Buffer Parameter UninitializedBuffer UninitializedParameter",
        "nove.nn.modules.lazy": "is_lazy",
    },
    "nove.distributions.utils": {
        "nove.distributions.parameters": """broadcast_all clamp_probs lazy_property logits_to_probs
            probs_to_logits"""
    },
    "nove.optim.swa_utils": {
        "nove.nn.modules.averaged_model": """AveragedModel get_ema_avg_fn get_ema_multi_avg_fn
            get_swa_avg_fn get_swa_multi_avg_fn update_bn""",
        "nove.optim.cycles": "SWALR",
    },
    "nove.utils": {},
    "nove.utils.checkpoint": {"nove.autograd.checkpoint": "checkpoint checkpoint_sequential"},
    "nove.utils.data": {
        "nove.data": """BatchSampler ChainDataset ConcatDataset DataLoader Dataset IterableDataset
            RandomSampler Sampler SequentialSampler StackDataset Subset SubsetRandomSampler
            TensorDataset WeightedRandomSampler default_collate default_convert get_worker_info
            random_split""",
        "nove.distributed": "DistributedSampler",
    },
    "nove.utils.data.distributed": {"nove.distributed": "DistributedSampler"},
    "nove.utils.dlpack": {"nove": "from_dlpack", "nove.ops.protocols": "to_dlpack"},
    "nove.utils.tensorboard": {"nove.train.tensorboard": "SummaryWriter"},
}
"""PyTorch's other import paths, with where their names come from.

After a change, `python -m tests.make_stubs` writes the stubs that type checkers read.
"""

FILES: dict[str, str] = {
    "nove.nn": """
        nn.modules nn.modules.activation nn.modules.batchnorm nn.modules.container nn.modules.conv
        nn.modules.dropout nn.modules.flatten nn.modules.instancenorm nn.modules.linear
        nn.modules.loss nn.modules.module nn.modules.normalization nn.modules.padding
        nn.modules.pixelshuffle nn.modules.pooling nn.modules.rnn nn.modules.sparse
        nn.modules.transformer nn.modules.upsampling nn.modules.channelshuffle nn.modules.distance
        nn.modules.fold nn.modules.lazy""",
    "nove.nn.parallel": "nn.parallel.data_parallel nn.parallel.distributed",
    "nove.distributions": """
        distributions.bernoulli distributions.beta distributions.binomial
        distributions.categorical distributions.cauchy distributions.chi2
        distributions.dirichlet distributions.distribution distributions.exponential
        distributions.gamma distributions.geometric distributions.gumbel
        distributions.half_cauchy distributions.half_normal distributions.independent
        distributions.inverse_gamma distributions.kl distributions.laplace
        distributions.log_normal distributions.lowrank_multivariate_normal
        distributions.mixture_same_family distributions.multinomial
        distributions.multivariate_normal distributions.negative_binomial distributions.normal
        distributions.one_hot_categorical distributions.pareto distributions.poisson
        distributions.relaxed_bernoulli distributions.relaxed_categorical distributions.studentT
        distributions.transformed_distribution distributions.uniform distributions.weibull
        distributions.continuous_bernoulli distributions.kumaraswamy distributions.logistic_normal
        distributions.von_mises""",
    "nove.optim": """
        optim.adadelta optim.adagrad optim.adam optim.adamax optim.adamw optim.lbfgs optim.nadam
        optim.optimizer optim.radam optim.rmsprop optim.sgd""",
    "multiprocessing": "multiprocessing",
    "nove.cuda.amp": "cuda.amp.autocast_mode cuda.amp.grad_scaler",
    "nove.utils.tensorboard": "utils.tensorboard.writer",
    "nove.amp": "amp.autocast_mode amp.grad_scaler",
    "nove.utils.data": """
        utils.data._utils utils.data._utils.collate utils.data.dataloader utils.data.dataset
        utils.data.sampler""",
    "nove": "autograd.grad_mode functional",
    "nove.vision.io": "vision.io.image",
    "nove.vision.ops": "vision.ops.misc",
    "nove.vision.datasets": "vision.datasets.vision",
}
"""For a namespace, the files of it that PyTorch's users import from. Each gives all its names."""

SPELLINGS: dict[str, str] = {
    "nove.compat.switches:hint": """
        _dynamo.graph_break _dynamo.mark_dynamic _C._log_api_usage_once
        backends.mha.set_fastpath_enabled clear_autocast_cache compiler.cudagraph_mark_step_begin
        cuda.ipc_collect cuda.nvtx.mark cuda.nvtx.range_pop cuda.nvtx.range_push
        mps.empty_cache mps.manual_seed multiprocessing.set_sharing_strategy
        serialization.add_safe_globals set_num_interop_threads xpu.empty_cache xpu.manual_seed
        xpu.manual_seed_all vision.disable_beta_transforms_warning""",
    "nove.compat.switches:block": """
        autograd.profiler.emit_nvtx autograd.profiler.record_function cuda.nvtx.range
        jit.optimized_execution profiler.record_function serialization.safe_globals""",
    "nove.compat.switches:never": """
        _C._get_tracing_state cuda.is_current_stream_capturing
        jit.is_scripting jit.is_tracing mps.is_available overrides.has_torch_function
        set_flush_denormal xpu.is_available distributed.is_torchelastic_launched mtia.is_available
        overrides.has_torch_function_unary
        overrides.has_torch_function_variadic""",
    "nove.compat.switches:unchanged": """
        _dynamo.allow_in_graph compiler.allow_in_graph fx.wrap
        jit._overload jit._overload_method jit.export jit.ignore jit.interface jit.script_if_tracing
        jit.script_method jit.unused""",
    "nove.compiler:disable": "_dynamo.disable",
    "nove.compiler:is_compiling": "_dynamo.is_compiling compiler.is_dynamo_compiling",
    "nove.onnx:is_in_onnx_export": "compiler.is_exporting",
    "nove.onnx:Dim": "export.Dim",
    "nove.errors:ExportError": "onnx.OnnxExporterError",
    "nove.compiler:reset": "_dynamo.reset",
    "nove.compat.switches:no_devices": "mps.device_count xpu.device_count",
    "nove.compat.switches:nothing": """
        distributed.group.WORLD newaxis version.cuda version.hip version.xpu""",
    "nove.compat.switches:check": "_assert _assert_async",
    "nove.compat.switches:dynamo_config": "_dynamo.config",
    "nove.compat.switches:inductor_config": "_inductor.config",
    "nove.compat.switches:fork_rng": "random.fork_rng",
    "nove.compat.switches:Device": "types.Device",
    "nove.compat.switches:Number": "types.Number",
    "nove.compat.hub:load_state_dict_from_url": "utils.model_zoo.load_url",
    "nove.compat.processes:spawn": "multiprocessing.start_processes",
    "nove.compat.profiler:profile": "autograd.profiler.profile",
    "nove.cuda:current_device": "accelerator.current_device_index",
    "nove.cuda:set_device": "accelerator.set_device_index",
    "nove:__version__": "version.__version__",
    "nove.compat.switches:set_default_tensor_type": "set_default_tensor_type",
    "nove:get_autocast_dtype": "get_autocast_gpu_dtype",
    "nove:get_rng_state": "random.get_rng_state",
    "nove:initial_seed": "random.initial_seed",
    "nove:manual_seed": "random.manual_seed",
    "nove:seed": "random.seed",
    "nove:set_rng_state": "random.set_rng_state",
    "typing": "jit.annotations",
    "math:e": "e",
    "nove:Tensor.detach": "detach",
    "nove.autograd:Variable": "autograd.variable.Variable",
    "nove.autograd:set_detect_anomaly": "set_anomaly_enabled",
    "nove.autograd.function:FunctionCtx": "autograd.function.FunctionCtx",
    "nove.compat.hub:HASH_REGEX": "hub.HASH_REGEX",
    "urllib.parse:urlparse": "hub.urlparse",
    "nove.nn.utils.fusion:fuse_conv_bn_eval": "nn.utils.fuse_conv_bn_eval",
    "nove.compat.pytree": "utils._pytree",
    "nove.cuda:is_available": "cuda.is_initialized",
    "nove.cuda:reset_peak_memory_stats": "cuda.reset_max_memory_allocated",
    "nove.errors:OutOfMemoryError": "OutOfMemoryError",
    **{
        f"nove.ops.creation:{name}Tensor": f"{name}Tensor"
        for name in ("BFloat16", "Char", "Half", "Short")
    },
    "nove.autograd.hooks:RemovableHandle": "utils.hooks.RemovableHandle",
    "nove.distributions.parameters:standard_normal": "distributions.utils._standard_normal",
    "nove.distributions.parameters:sum_rightmost": "distributions.utils._sum_rightmost",
    "nove.func:functional_call": "nn.utils.stateless.functional_call",
    "nove.nn.modules.batch_norm:_BatchNorm": "nn.modules.batchnorm._BatchNorm",
    "nove.nn.modules.batch_norm:_ChannelNorm": "nn.modules.batchnorm._NormBase",
    "nove.nn.modules.batch_norm:_InstanceNorm": "nn.modules.instancenorm._InstanceNorm",
    "nove.nn.modules.conv:_ConvBase": "nn.modules.conv._ConvNd",
    "nove.nn.modules.conv:_ConvTranspose": "nn.modules.conv._ConvTransposeNd",
    "nove.nn.modules.dropout:_Dropout": "nn.modules.dropout._DropoutNd",
    "nove.nn.modules.lazy:_LazyNorm": "nn.modules.batchnorm._LazyNormBase",
    "nove.nn.modules.pool:_AdaptiveAvgPool": "nn.modules.pooling._AdaptiveAvgPoolNd",
    "nove.nn.modules.pool:_AdaptiveMaxPool": "nn.modules.pooling._AdaptiveMaxPoolNd",
    "nove.nn.modules.pool:_MaxPool": "nn.modules.pooling._MaxPoolNd",
    "nove.nn.modules.options:repeater": "nn.modules.utils._ntuple",
    "nove.nn.modules.options:single": "nn.modules.utils._single",
    "nove.nn.modules.options:pair": "nn.modules.conv._pair nn.modules.utils._pair",
    "nove.nn.modules.options:triple": "nn.modules.utils._triple",
    "nove.nn.modules.options:quadruple": "nn.modules.utils._quadruple",
    "nove.nn.modules.transformer_layers:_get_activation_fn": """
        nn.modules.transformer._get_activation_fn""",
    "nove.nn.common_types": "nn.common_types",
    "nove.nn.utils.state_dicts:consume_prefix_in_state_dict_if_present": """
        nn.modules.utils.consume_prefix_in_state_dict_if_present""",
    "nove.nn.utils:clip_grad_norm_": "nn.utils.clip_grad_norm",
    "nove.nn:NLLLoss": "nn.NLLLoss2d",
    **{
        f"nove.nn.init:{name}_": f"nn.init.{name}"
        for name in """constant dirac eye kaiming_normal kaiming_uniform normal orthogonal sparse
            uniform xavier_normal xavier_uniform""".split()  # noqa: SIM905
    },
    **{
        f"nove.nn.functional:{name}": name
        for name in """adaptive_avg_pool1d alpha_dropout avg_pool1d celu celu_ dropout
            feature_alpha_dropout max_pool1d max_pool2d max_pool3d pixel_shuffle pixel_unshuffle
            prelu relu_ rrelu rrelu_ selu selu_ threshold threshold_""".split()  # noqa: SIM905
    },
    **{
        f"nove.nn.forward_hooks:register_module_{kind}": f"nn.modules.module.register_module_{kind}"
        for kind in ("forward_pre_hook", "forward_hook", "full_backward_pre_hook")
    },
    "nove.nn.forward_hooks:register_module_full_backward_hook": """
        nn.modules.module.register_module_full_backward_hook
        nn.modules.module.register_module_backward_hook""",
    "nove.nn:Linear": "nn.modules.linear.NonDynamicallyQuantizableLinear",
    "nove.distributed:SyncBatchNorm": "nn.SyncBatchNorm",
    "nove.store.load.report:IncompatibleKeys": "nn.modules.module._IncompatibleKeys",
}
"""For a thing, PyTorch's rarer names for it. These stay out of `__all__` and the reference."""

NEIGHBOURS: dict[str, str] = {
    "einops._backends": "nove.compat.neighbours:teach_einops",
    "tensorboardX.summary": "nove.compat.neighbours:teach_tensorboardx",
    "tensorboardX.x2num": "nove.compat.neighbours:teach_tensorboardx",
}
"""Other libraries' modules, and what to call with each once both it and nove are imported."""

PICKLED: dict[str, dict[str, str]] = {
    "nove.pickled": {
        "nove.autograd.debug": "OpTime",
        "nove.autograd.hooks": "Hooks RemovableHandle",
        "nove.autograd.modes": "GradMode",
        "nove.backend.dtypes": "from_numpy_dtype",
        "nove.backend.random": "Stream",
        "nove.compiler.function": "CompiledFunction",
        "nove.compiler.module": "CompiledModule",
        "nove.data.position": "Order Position Shard",
        "nove.data.seeds": "SeedSource",
        "nove.models.hub": "Repository",
        "nove.models.preprocessing": "Preprocess",
        "nove.models.rotary": "Rotary",
        "nove.nn.forward_hooks": "ForwardHook ForwardHooks",
        "nove.nn.lora.adapters": "Down LowRankUpdate Up",
        "nove.nn.module": "restore _Submodules",
        "nove.nn.modules.averaged_model": "_add_to_means _move_towards _moved upcast_inputs",
        "nove.nn.modules.lazy": "_at_first_call",
        "nove.nn.modules.quantized": "Quantization",
        "nove.nn.overrides": "StateHooks without_module",
        "nove.nn.utils.parametrizations": "_Orthogonal _SpectralNorm _WeightNorm _take_older_names",
        "nove.nn.utils.parametrize": "Chained",
        "nove.nn.utils.spectral_norm": "SpectralNorm",
        "nove.nn.utils.weight_norm": "WeightNorm",
        "nove.nn.wrapper": "rewrap",
        "nove.ops.binary": "MantissaExponent",
        "nove.ops.conversion": "Layout TensorLayout",
        "nove.ops.creation": "_LegacyType",
        "nove.ops.histogram": "Histogram HistogramDD",
        "nove.ops.decompositions": "EigResult GeqrfResult LstsqResult QRResult SVDResult",
        "nove.ops.linear_systems": """CholeskyResult InverseResult LUFactorExResult LUFactorResult
            LUResult SlogdetResult SolveResult""",
        "nove.ops.matrix_spellings": "TriangularSolveResult USVResult",
        "nove.ops.protocols": "rebuild",
        "nove.ops.sort": "ValuesIndices",
        "nove.ops.statistics": "MinMax",
        "nove.store.files.writer": "Scratch",
        "nove.store.load.report": "IncompatibleKeys",
        "nove.store.paramstore": "_View blank",
        "nove.vision.datasets.base": "transform_pair",
        "nove.vision.images": "load_image",
        "nove.vision.models.mobilenetv2": "InvertedResidual",
        "nove.vision.models.weights": "ImageClassification",
    },
    "nove.pickled.bert": {
        "nove.models.encoder": "Block Encoder SelfAttention",
        "nove.models.families.bert": "Bert",
        "nove.models.text_encoder": "Embeddings",
    },
    "nove.pickled.data": {
        "nove.vision.datasets.tensor_readers": "CIFAR10 CIFAR100 FashionMNIST MNIST"
    },
    "nove.pickled.decoder": {
        "nove.models.decoder_layers": """Attention Block Body FeedForward OffsetRMSNorm
            ScaledEmbedding""",
        "nove.models.families.gemma": "Gemma3",
        "nove.models.families.gpt2": "GPT2",
        "nove.models.families.llama": "Llama",
        "nove.models.families.mistral": "Ministral Mistral",
        "nove.models.families.phi": "Phi Phi3",
        "nove.models.families.qwen": "Qwen2 Qwen3",
        "nove.models.transformer": "DecoderClassifier",
    },
    "nove.pickled.einops": {"nove.nn.modules.einops_layers": "EinMix Rearrange Reduce"},
    "nove.pickled.encoder": {
        "nove.models.encoder": "Chain DropPath LayerScale SwiGLU",
        "nove.models.families.convnext": "Block ChannelNorm ConvNext TimmConvNext",
        "nove.models.families.distilbert": "DistilBert",
        "nove.models.families.mpnet": "MPNet RelativeEncoder",
        "nove.models.families.roberta": "Roberta XLMRoberta",
        "nove.models.families.transformers_resnet": "Residual TransformersResNet",
        "nove.models.families.vit.patches": "Patches",
        "nove.models.families.vit.timm_layout": "TimmViT",
        "nove.models.families.vit.transformers_layout": "Dinov2 PatchEmbeddings ViT",
        "nove.models.image_model": "ImageClassifier",
        "nove.models.sentences": "Dense Pooling",
        "nove.models.text_encoder": "TextEncoderWithHead",
    },
    "nove.pickled.resnet": {
        "nove.models.families.resnet": "BasicBlock Bottleneck GlobalPool ResNet"
    },
    "nove.pickled.rwkv": {
        "nove.models.families.rwkv.layers": "FeedForward",
        "nove.models.families.rwkv.model": "Block RWKV",
        "nove.models.families.rwkv.versions": "TimeMix4 TimeMix5 TimeMix6 TimeMix7",
    },
    "nove.pickled.t5": {
        "nove.models.families.t5": """Block CrossAttention FeedForward Residual SelfAttention Stack
            T5"""
    },
    "nove.pickled.text": {
        "nove.text.decode.constraints": "Grammars",
        "nove.text.decode.engine": "Engine",
        "nove.text.decode.kv_cache": "KVCache",
        "nove.text.half_precision": "OutputCast",
        "nove.models.tokenizers.tokenization": "Tokenization",
        "nove.models.tokenizers.batches": "Encoding",
        "nove.models.tokenizers.codec": "LibraryTokenizer",
        "nove.models.tokenizers.world": "WorldTokenizer",
    },
    "nove.pickled.train": {
        "nove.store.files.layout": "Checkpoint Listing Manifest",
        "nove.train.checkpoint.state": "CheckpointState",
        "nove.train.trainer.average": "MovingAverage",
        "nove.train.trainer.callback_runner": "CallbackRunner",
        "nove.train.trainer.components": "Components Structure",
        "nove.train.trainer.fits": "FinishedFit",
        "nove.train.trainer.log": "Log",
        "nove.train.trainer.objective": "Objective",
        "nove.train.trainer.progress": "Progress",
        "nove.train.trainer.run": "Run",
    },
}
"""The lasting paths of the internal things that pickles hold, with where each is defined now."""

MOVED: dict[str, str] = {
    "nove nove.autograd nove.pickled": """
        autograd.anomaly autograd.checking autograd.mode autograd.precision autograd.profiling
        autograd.ops""",
    "nove nove.nn.functional nove:Tensor nove.pickled": """
        autograd.ops.activation autograd.ops.arithmetic autograd.ops.comparison
        autograd.ops.conversion autograd.ops.creation autograd.ops.einsum autograd.ops.exchange
        autograd.ops.gathering autograd.ops.indexing autograd.ops.joining autograd.ops.linalg
        autograd.ops.masking autograd.ops.ordering autograd.ops.random autograd.ops.reduction
        autograd.ops.splitting autograd.ops.unary autograd.ops.views""",
    "nove.nn.functional": """
        autograd.ops.attention autograd.ops.conv autograd.ops.embedding autograd.ops.norm
        autograd.ops.padding autograd.ops.pool nn.functional.activation
        nn.functional.classification nn.functional.distance nn.functional.dropping
        nn.functional.loss nn.functional.norm nn.functional.patches nn.functional.resize""",
    "nove.nn nove.nn.modules.*": """
        nn.activation nn.attention nn.batch_norm nn.cells nn.containers nn.conv nn.dropout
        nn.embedding nn.linear nn.loss nn.norm nn.padding nn.parameter_containers nn.pool
        nn.quantized nn.recurrent nn.reshaping nn.summarizing nn.transformer
        nn.transformer_layers""",
    "nove.nn.utils": "nn.utils.clipping",
    "nove.optim.swa_utils nove.pickled": "nn.averaging",
    "nove.pickled": "nn.calling nn.members store.tree store.writer",
    "nove.utils.checkpoint": "autograd.recomputing",
    "nove.data": "data.worker",
    "nove.pickled.data nove.vision.datasets nove.pickled": """
        data.cifar data.folder data.images data.mnist""",
    "nove.vision.transforms": "data.geometry",
    "nove.store nove.pickled": "store.nested store.report",
    "nove.models": "models.loading models.saving",
    "nove.pickled.*": "models.bert models.resnet",
    "nove.pickled.decoder": "models.gpt2 models.llama models.phi",
    "nove.pickled.rwkv": "models.rwkv models.rwkv.layers models.rwkv.model models.rwkv.versions",
    "nove.pickled.text": "text.constraints text.engine text.tokenizer text.world",
    "nove.train nove.pickled.train": """
        train.checkpointer train.log train.objective train.progress train.run train.state
        train.trainer""",
}
"""Where to look, in order, for the names of modules that older pickles hold.

`*` is the last part of the old module's name. A module that still exists gives its own names first.
"""

RENAMED: dict[str, str] = {
    "nove.autograd.observing.Observer": "nove.autograd.observers:Observer",
    "nove.autograd.ops.conversion.cpu": "nove:Tensor.cpu",
    "nove.autograd.ops.conversion.cuda": "nove:Tensor.cuda",
    "nove.autograd.ops.conversion.type_": "nove:Tensor.type",
    "nove.autograd.ops.creation.CreationMethods": "nove:Tensor",
    "nove.autograd.ops.exchange.ExchangeMethods": "nove:Tensor",
    "nove.autograd.ops.exchange._text": "nove:Tensor.__repr__",
    "nove.autograd.ops.indexing.getitem": "nove:Tensor.__getitem__",
    "nove.autograd.ops.indexing.setitem": "nove:Tensor.__setitem__",
    "nove.autograd.ops.masking._where_method": "nove:Tensor.where",
    "nove.autograd.ops.splitting._split_method": "nove:Tensor.split",
    "nove.autograd.ops.unary.UnaryMethods": "nove:Tensor",
    "nove.data.CIFAR10": "nove.pickled.data:CIFAR10",
    "nove.data.CIFAR100": "nove.pickled.data:CIFAR100",
    "nove.data.FashionMNIST": "nove.pickled.data:FashionMNIST",
    "nove.data.ImageFolder": "nove.vision.datasets:ImageFolder",
    "nove.data.MNIST": "nove.pickled.data:MNIST",
    "nove.data.labelled.LabelledImages": "nove.vision.datasets.tensor_readers:TensorReader",
    "nove.data.transforms._RandomFlip": "nove.vision.transforms:RandomHorizontalFlip",
    "nove.data.transforms._Transform": "nove.vision.transforms:CenterCrop",
    "nove.nn.averaging._widen_inputs": "nove.pickled:upcast_inputs",
    "nove.autograd.ops.views.unfold": "nove:Tensor.unfold",
    "nove.distributed.parallel.rewrap": "nove.pickled:rewrap",
    "nove.models.bert.BertClassifier": "nove.pickled.encoder:TextEncoderWithHead",
    "nove.models.bert.Dense": "nove.pickled.encoder:Chain",
    "nove.models.bert.Output": "nove.pickled.encoder:Chain",
    "nove.models.repository.Repository": "nove.pickled:Repository",
    "nove.nn.lora.adapters._add_update": "nove.nn.lora.adapters:LOW_RANK_UPDATE",
    "nove.nn.members.Members": "nove.nn:Module",
    "nove.store.tree.Tree": "nove:ParamStore",
    "nove.text.cache.Memory": "nove.pickled.text:KVCache",
    "nove.text.language.Language": "nove.pickled.text:Tokenization",
    "nove.store.tree.View": "nove.pickled:_View",
    "nove.text.widening.WideEmbedding": "nove.text.half_precision:PickledEmbedding",
    "nove.text.widening.WideLinear": "nove.nn:Linear",
    "nove.train.state.State": "nove.pickled.train:CheckpointState",
    "nove.train.trainer._Options": "nove.train.trainer.trainer:PickledOptions",
}
"""Single names in older pickles, with what each is now. Their modules may exist or not."""
