"""What the cases of scripts/bench/support/torch-catalogue-cases.ts must give. Every tensor arrives as float64."""

import torch
import torch.nn.functional as F


def windows(x, width):
    """[..., length] to [..., length, width]: each element, after the ones before it."""
    return F.pad(x, (width - 1, 0)).unfold(-1, width, 1)


def causal_conv1d_fwd(x, weight, bias, seq_idx=None, silu=False):
    taps = windows(x, weight.shape[1])
    if seq_idx is not None:
        taps = taps * (windows(seq_idx, weight.shape[1]) == seq_idx[..., None])[:, None]
    out = torch.einsum("bdlw,dw->bdl", taps, weight) + bias[:, None]
    return F.silu(out) if silu else out


def causal_conv1d_with_states(x, weight, bias, initial_states):
    whole, kept = torch.cat([initial_states, x], dim=-1), initial_states.shape[-1]
    return causal_conv1d_fwd(whole, weight, bias)[..., kept:], whole[..., -kept:]


def selective_scan(u, delta, A, B, C, D, z, delta_bias):
    steps = F.softplus(delta + delta_bias[:, None])
    state, outputs = 0, []
    for t in range(u.shape[-1]):
        step = steps[..., t, None]
        state = (step * A).exp() * state + step * u[..., t, None] * B[:, None, :, t]
        outputs.append((state * C[:, None, :, t]).sum(-1))
    return (torch.stack(outputs, dim=-1) + D[:, None] * u) * F.silu(z), state


def wkv(w, u, k, v, dtype=None):
    """Attention in which a key's logit falls by `w` for each step of its age, and the newest has the bonus `u`."""
    positions = torch.arange(k.shape[1])
    age = (positions[:, None] - positions)[..., None]
    bias = torch.where(age == 0, u[..., None, None, :], (age - 1) * w[..., None, None, :])
    return ((k[:, None] + bias).masked_fill(age < 0, -torch.inf).softmax(dim=2) * v[:, None]).sum(dim=2)


def wkv_gradients(w, u, k, v, gy, dtype):
    # The kernel gives the first two for each sequence, and the first with respect to log(-w).
    log_decay, u = (each.expand(len(k), -1).clone() for each in ((-w).log(), u))
    leaves = [each.requires_grad_() for each in (log_decay, u, k, v)]
    return torch.autograd.grad(wkv(-log_decay.exp(), u, k, v), leaves, gy)


def generic_nms(dets, scores, iou_threshold):
    low, high = dets[:, :2], dets[:, 2:]
    areas = (high - low).prod(-1)
    shared = (torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)).clamp(min=0).prod(-1)
    too_close = shared / (areas[:, None] + areas - shared) > iou_threshold
    kept = []
    for box in scores.argsort(descending=True).tolist():
        if not too_close[box, kept].any():
            kept.append(box)
    return torch.tensor(kept).double()


def component_sizes(inputs):
    """Spreads the largest label among each pixel's eight neighbours until nothing changes."""
    labels = (torch.arange(inputs.numel()).view_as(inputs) + 1) * inputs
    while not torch.equal(labels, spread := F.max_pool2d(labels, 3, stride=1, padding=1) * inputs):
        labels = spread
    return labels.long().flatten().bincount()[labels.long()] * inputs


def ms_deform_attn_forward(value, spatial_shapes, level_start_index, sampling_loc, attn_weight):
    batch, _, heads, _ = value.shape
    out = 0
    for level, pixels in enumerate(value.tensor_split(level_start_index.long()[1:], dim=1)):
        images = pixels.permute(0, 2, 3, 1).flatten(0, 1).unflatten(-1, spatial_shapes[level].long().tolist())
        grid = 2 * sampling_loc[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        samples = F.grid_sample(images, grid, align_corners=False).unflatten(0, (batch, heads))
        out = out + torch.einsum("bhdqp,bqhp->bqhd", samples, attn_weight[:, :, :, level])
    return out.flatten(2)


def ms_deform_attn_backward(grad_output, **inputs):
    leaves = [inputs[name].requires_grad_() for name in ("value", "sampling_loc", "attn_weight")]
    return torch.autograd.grad(ms_deform_attn_forward(**inputs), leaves, grad_output)


def blocks_at(dense, places):
    return dense[torch.arange(len(dense))[:, None], places.long()]


def sum_by_row(blocks, rows, count):
    return torch.einsum("bnr,bn...->br...", F.one_hot(rows.long(), count).double(), blocks)


def mm_to_sparse(dense_A, dense_B, indices):
    columns = dense_B.shape[1]
    return blocks_at(dense_B, indices % columns).mT @ blocks_at(dense_A, indices // columns)


def sparse_dense_mm(sparse_A, indices, dense_B, A_num_block):
    columns = dense_B.shape[1]
    return sum_by_row(blocks_at(dense_B, indices % columns) @ sparse_A, indices // columns, A_num_block)


def index_max(index_vals, indices, A_num_block, B_num_block):
    """The kernel takes its maxima in integer thousandths, starting from -1e8."""
    rows = (indices // B_num_block).long()[:, None].expand_as(index_vals)
    maxima = torch.full((len(rows), 32, A_num_block), -1e8)
    maxima = maxima.scatter_reduce(2, rows, (index_vals.float() * 1000).trunc(), "amax").double() / 1000
    return maxima.mT.flatten(1), maxima.gather(2, rows)


def lsh_cumulation(query_mask, query_hash_code, key_mask, key_hash_code, value, weights=1, **_):
    collisions = (query_hash_code[:, :, None] == key_hash_code[:, None]).double().mean(-1)
    return (collisions * weights * query_mask[:, :, None] * key_mask[:, None]) @ value


def latent_attention(q, keys, mask=None):
    return F.scaled_dot_product_attention(q, keys, keys[..., :512], attn_mask=mask)


def dense_decode(q, kcache, seqlens_k, block_table):
    outputs = []
    for queries, length, pages in zip(q, seqlens_k.long().tolist(), block_table.long()):
        keys = kcache[pages].flatten(0, 2)[None, :length]
        mask = torch.ones(len(queries), length, dtype=torch.bool).tril(length - len(queries))
        outputs.append(latent_attention(queries.transpose(0, 1), keys, mask).transpose(0, 1))
    return torch.stack(outputs)


def sparse_decode(q, indices, values, scales, rope):
    tokens = torch.cat([values * scales.repeat_interleave(128, dim=-1), rope], dim=-1).flatten(0, 2)
    return latent_attention(q, tokens[indices.long()])


def lora_by_segment(y, x, wa, wb, s_start, s_end, rank):
    for down, up, start, end in zip(wa[:, 1], wb[:, 1], s_start.long(), s_end.long()):
        y[start:end] += x[start:end] @ (down if rank < 16 else down.T) @ up
    return y


def nvfp4_gemv(x, qweight, scales, global_scale):
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).double()
    codes = torch.stack([qweight % 16, qweight // 16], dim=-1).flatten(1).long()
    return x @ (torch.cat([magnitudes, -magnitudes])[codes] * scales.repeat_interleave(16, dim=1)).T / global_scale


def fused_topk(gating_output, topk, renormalize):
    weights, experts = gating_output.softmax(-1).topk(topk)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, experts.double()


def rms_norm_and_factors(x):
    factors = (x.square().mean(-1) + 1e-6).rsqrt()
    return x * factors[..., None], factors


RULES = {
    "causal_conv1d_fwd": causal_conv1d_fwd,
    "causal_conv1d_with_states": causal_conv1d_with_states,
    "selective_scan": selective_scan,
    "wkv": wkv,
    "wkv_gradients": wkv_gradients,
    "generic_nms": generic_nms,
    "component_sizes": component_sizes,
    "ms_deform_attn_forward": ms_deform_attn_forward,
    "ms_deform_attn_backward": ms_deform_attn_backward,
    "mm_to_sparse": mm_to_sparse,
    "sparse_dense_mm": sparse_dense_mm,
    "reduce_sum": lambda sparse_A, indices, A_num_block, B_num_block: sum_by_row(
        sparse_A.sum(2), indices // B_num_block, A_num_block
    ),
    "scatter": lambda dense_A, indices, B_num_block: blocks_at(dense_A, indices // B_num_block)[:, :, None].expand(
        -1, -1, 32, -1
    ),
    "index_max": index_max,
    "lsh_cumulation": lsh_cumulation,
    "lsh_weighted_cumulation": lambda query_weight, key_weight, **rest: lsh_cumulation(
        weights=query_weight @ key_weight.mT, **rest
    ),
    "dense_decode": dense_decode,
    "sparse_decode": sparse_decode,
    "sparse_prefill": lambda q, kv, indices: latent_attention(q, kv[indices[:, 0].long(), 0]),
    "lora_by_segment": lora_by_segment,
    "product_by_row": lambda y, x, weights, indices: y + torch.einsum("boi,bi->bo", weights[indices.long(), 1], x),
    "w8_a16_gemm": lambda input, weight, scale: input @ weight * scale,
    "nvfp4_gemv": nvfp4_gemv,
    "fused_topk": fused_topk,
    "moe_sum": lambda input: input.sum(1),
    "fp8_scale": lambda input, scope: (input if scope == "row" else input.flatten()).abs().amax(-1, keepdim=True) / 448,
    "fp8_values": lambda input, scale, scope: (input / scale).clamp(-448, 448).to(torch.float8_e4m3fn).double(),
    "rms_norm_and_factors": rms_norm_and_factors,
    "sort": lambda x, end_bit: tuple(each.double() for each in x.sort(stable=True)),
    "histogram": lambda x, num_bins: x.long().bincount(minlength=num_bins).double(),
    "inclusive_cumsum": lambda x: x.cumsum(1),
    "exclusive_cumsum": lambda x: x.cumsum(1) - x,
}
