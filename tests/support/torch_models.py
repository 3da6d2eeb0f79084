"""Small PyTorch models with random weights, and their export through either exporter.

Each function gives a module and the inputs of several calls. An axis on which the calls differ is
exported as free.
"""

import warnings

import torch
import transformers
from torch import nn
from torch.nn import functional

TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}


class Calling(nn.Module):
    """A function of tensors, with the modules that it uses."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*inputs)


def randn(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


def tokens(batch, length):
    """Ids, and a mask in which the last sequence is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - length // 3 :] = 0
    return torch.randint(3, 90, (batch, length)), mask


def unet():
    down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU())
    middle = nn.Sequential(
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4, padding_mode="reflect"),
        nn.GroupNorm(2, 8),
        nn.Hardswish(),
    )
    up = nn.Sequential(nn.ConvTranspose2d(8, 4, 3, 2, 1, 1), nn.InstanceNorm2d(4, affine=True))
    head = nn.Sequential(nn.Conv2d(20, 8, 1), nn.PReLU(8), nn.PixelShuffle(2))

    def forward(x):
        skip = down(x)
        low = middle(skip)
        parts = [skip, up(low), functional.interpolate(low, skip.shape[2:], mode="bilinear")]
        y = head(torch.cat(parts, 1))
        return y, functional.interpolate(y, scale_factor=0.5), functional.avg_pool2d(y, 3, 2, 1)

    return Calling(forward, down, middle, up, head), randn((2, 3, 12, 16), (1, 3, 18, 10))


def recurrent():
    table, head = nn.Embedding(90, 6), nn.Linear(5, 3)
    lstm = nn.LSTM(6, 7, 2, batch_first=True, bidirectional=True)
    gru = nn.GRU(14, 5, batch_first=True)

    def forward(ids):
        y, (_, cell) = lstm(table(ids))
        return head(gru(y)[0][:, -1]).log_softmax(-1), cell

    calls = [tokens(*shape)[:1] for shape in ((2, 5), (3, 9))]
    return Calling(forward, table, lstm, gru, head), calls


def detector():
    """A head that decodes boxes on a grid, as YOLO's does, and keeps the best."""
    body = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.LeakyReLU(0.1), nn.Conv2d(8, 14, 1))

    def forward(x):
        y = body(x)
        batch, _, height, width = y.shape
        y = y.view(batch, 2, 7, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        centres, sides, scores = y.split((2, 2, 3), -1)
        centres = (centres * 2 - 0.5 + torch.stack((columns, rows), -1)) * 2
        boxes = torch.cat((centres, (sides * 2) ** 2), -1).view(batch, -1, 4)
        best, labels = scores.reshape(batch, -1, 3).max(-1)
        best, places = best.topk(5)
        return boxes.gather(1, places[..., None].expand(-1, -1, 4)), best, labels.gather(1, places)

    return Calling(forward, body), randn((2, 3, 8, 12), (3, 3, 10, 6))


def bert():
    net = transformers.BertModel(transformers.BertConfig(vocab_size=90, **TINY))
    return Calling(lambda *x: net(*x)[:2], net), [tokens(2, 7), tokens(3, 4), tokens(1, 1)]


def vit():
    net = transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=4, **TINY))
    return Calling(lambda x: net(x)[0], net), randn((2, 3, 16, 16), (1, 3, 16, 16))


def whisper_encoder():
    config = transformers.WhisperConfig(
        num_mel_bins=8, max_source_positions=20, d_model=24, encoder_layers=2, encoder_ffn_dim=32
    )
    net = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    return Calling(lambda x: net(x)[0], net), randn((2, 8, 40), (1, 8, 40))


def t5():
    config = transformers.T5Config(vocab_size=90, d_model=16, d_kv=4, d_ff=24, num_layers=1)
    net = transformers.T5ForConditionalGeneration(config)
    calls = [(*tokens(b, n), tokens(b, m)[0]) for b, n, m in ((2, 7, 3), (3, 40, 21))]
    return Calling(lambda *x: net(*x, use_cache=False)[0], net), calls


def wav2vec2():
    """Its length is divided again and again."""
    front = {"conv_dim": [8] * 5, "conv_stride": (5, 2, 2, 2, 2), "conv_kernel": (10, 3, 3, 2, 2)}
    config = transformers.Wav2Vec2Config(num_conv_pos_embeddings=16, **front, **TINY)
    net = transformers.Wav2Vec2ForCTC(config)
    return Calling(lambda x: net(x)[0], net), randn((2, 800), (1, 1777))


def packed():
    """Sequences of several lengths."""
    lstm = nn.LSTM(4, 5, batch_first=True, bidirectional=True)

    def forward(x, lengths):
        y, (hidden, _) = lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))
        return nn.utils.rnn.pad_packed_sequence(y, True)[0], hidden

    calls = [(torch.randn(len(n), max(n), 4), torch.tensor(n)) for n in ([3, 5], [7, 1, 4])]
    return Calling(forward, lstm), calls


def embedding_bag():
    """Both exporters write a loop over the bags."""
    bags = nn.EmbeddingBag(90, 4)
    calls = [(torch.randint(90, (n,)), torch.tensor(at)) for n, at in ((7, [0, 3]), (9, [0, 2, 5]))]
    return Calling(bags, bags), calls


def step(net, heads, depth):
    """A language model that takes and gives its KV cache, as Optimum exports one."""

    def forward(ids, mask, *past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        positions = mask.cumsum(-1)[:, -ids.shape[1] :] - 1
        # Transformers' own way to make this mask cannot be traced.
        allowed = (torch.arange(mask.shape[1]) <= positions[:, None, :, None]) & (
            mask[:, None, None] > 0
        )
        mask = torch.where(allowed, 0.0, torch.finfo(torch.float32).min)
        found = net(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return found.logits, *(x for each in cache.layers for x in (each.keys, each.values))

    def call(batch, new, old):
        past = [
            torch.randn(batch, heads, old, depth) for _ in range(2 * net.config.num_hidden_layers)
        ]
        return tokens(batch, new)[0], torch.ones(batch, old + new, dtype=torch.int64), *past

    return Calling(forward, net), [call(2, 3, 5), call(1, 1, 9), call(3, 4, 0)]


def llama_step():
    config = transformers.LlamaConfig(vocab_size=90, num_key_value_heads=2, **TINY)
    return step(transformers.LlamaForCausalLM(config), 2, 8)


def export(make, path, *, dynamo, opset):
    """Writes the model, and gives each call's inputs and PyTorch's outputs, as lists of arrays."""
    torch.manual_seed(0)
    module, calls = make()
    names, axes = [f"x{place}" for place in range(len(calls[0]))], []
    for name, tensors in zip(names, zip(*calls, strict=True), strict=True):
        lengths = zip(*(x.shape for x in tensors), strict=True)
        axes.append({a: f"{name}_{a}" for a, each in enumerate(lengths) if len(set(each)) > 1})
    if dynamo:
        free = {
            "dynamic_shapes": (tuple(dict.fromkeys(a, torch.export.Dim.DYNAMIC) for a in axes),)
        }
    else:
        free = {"dynamic_axes": dict(zip(names, axes, strict=True))}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        results = [torch.utils._pytree.tree_leaves(module.eval()(*call)) for call in calls]
        settings = {
            "input_names": names,
            "dynamo": dynamo,
            "opset_version": opset,
            "verbose": False,
        }
        torch.onnx.export(module, calls[0], path, **settings, **free)
    return [
        ({name: x.numpy() for name, x in zip(names, call, strict=True)}, [y.numpy() for y in found])
        for call, found in zip(calls, results, strict=True)
    ]
