"""The fixes that a user of torch 2.4 or later may need. docs/fixes.md describes each."""

from bugbook.bugs.accumulated_mean_of_means.fix import split_cross_entropy
from bugbook.bugs.adam_peak_memory.fix import Adam, AdamW
from bugbook.bugs.allocator_hoarding.fix import GrowingTensor
from bugbook.bugs.attention_fifth_dim.fix import scaled_dot_product_attention
from bugbook.bugs.autocast_stale_weights.fix import autocast
from bugbook.bugs.batch_norm_overflow.fix import keep_statistics_finite
from bugbook.bugs.bfloat16_lost_steps.fix import MasterAdamW
from bugbook.bugs.cdist_cancellation.fix import cdist
from bugbook.bugs.checkpoint_no_gradient.fix import checkpoint
from bugbook.bugs.compile_stale_float.fix import compile
from bugbook.bugs.compiled_backward_autocast.fix import AmpBackend
from bugbook.bugs.dataloader_worker_copies.fix import PackedList
from bugbook.bugs.ddp_cast_stops_sync.fix import guard_ddp
from bugbook.bugs.ddp_no_sync_drift.fix import DistributedDataParallel
from bugbook.bugs.encoder_fast_path_bias.fix import TransformerEncoderLayer
from bugbook.bugs.fused_optimizer_strides.fix import guard, match_strides
from bugbook.bugs.group_norm_channels_last.fix import GroupNorm, group_norm
from bugbook.bugs.instance_norm_gradient.fix import InstanceNorm2d, InstanceNorm3d, instance_norm
from bugbook.bugs.kept_batches_open_files.fix import unshared
from bugbook.bugs.ldexp_gradient.fix import ldexp
from bugbook.bugs.lerp_cpu_scalar.fix import lerp
from bugbook.bugs.masked_row_nan.fix import MultiheadAttention
from bugbook.bugs.matmul_broadcast_memory.fix import matmul
from bugbook.bugs.matmul_size_one_dim.fix import matmul as folding_matmul
from bugbook.bugs.mean_strided_stall.fix import mean
from bugbook.bugs.meta_unties_weights.fix import load_state_dict, to_empty
from bugbook.bugs.multi_margin_empty_batch.fix import multi_margin_loss
from bugbook.bugs.quadratic_backward.fix import run_packed
from bugbook.bugs.resume_order_rate.fix import resume
from bugbook.bugs.rotary_buffer_rounded.fix import keep_dtype
from bugbook.bugs.sampler_repeats_order.fix import StrictDistributedSampler
from bugbook.bugs.saved_hooks_leak.fix import save_on_cpu, saved_tensors_hooks
from bugbook.bugs.saved_view_storage.fix import save
from bugbook.bugs.scheduler_recompiles.fix import compile_step
from bugbook.bugs.tensor_from_arrays.fix import tensor
from bugbook.bugs.trunc_normal_outliers.fix import trunc_normal_
from bugbook.bugs.worker_generator_copies.fix import DataLoader

__all__ = [
    "Adam",
    "AdamW",
    "AmpBackend",
    "DataLoader",
    "DistributedDataParallel",
    "GroupNorm",
    "GrowingTensor",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "MasterAdamW",
    "MultiheadAttention",
    "PackedList",
    "StrictDistributedSampler",
    "TransformerEncoderLayer",
    "autocast",
    "cdist",
    "checkpoint",
    "compile",
    "compile_step",
    "folding_matmul",
    "group_norm",
    "guard",
    "guard_ddp",
    "instance_norm",
    "keep_dtype",
    "keep_statistics_finite",
    "ldexp",
    "lerp",
    "load_state_dict",
    "match_strides",
    "matmul",
    "mean",
    "multi_margin_loss",
    "resume",
    "run_packed",
    "save",
    "save_on_cpu",
    "saved_tensors_hooks",
    "scaled_dot_product_attention",
    "split_cross_entropy",
    "tensor",
    "to_empty",
    "trunc_normal_",
    "unshared",
]
