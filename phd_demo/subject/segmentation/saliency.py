"""Salient object detection: DINOv2 with LoRA adapters and a head (`finder.safetensors`)."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Dinov2Model

from phd_demo.imaging.arrays import RGB, Alpha
from phd_demo.runtime.hub_models import DINOV2
from phd_demo.runtime.weights_io import get_shipped_weights_path, load_weights
from phd_demo.subject.segmentation.preprocessing import convert_to_square_tensor, normalize_imagenet

PATCH_SIZE = 14  # pixels
_POSITION_EMBEDDING_SIZE = 18  # patches along each side
_HEAD_CHANNELS = 96
_LORA_RANK = 8
# (in_features, out_features) of DINOv2's linear layers, in order: attention's four, the MLP's two.
_ADAPTED_LAYER_SHAPES = 12 * (4 * [(384, 384)] + [(384, 1536), (1536, 384)])


class DinoFeatureExtractor(nn.Module):
    """Maps Bx3xHxW in [0, 1] to the patch features of layers 9 and 12: Bx768x(H/14)x(W/14)."""

    def __init__(self) -> None:
        super().__init__()
        source = DINOV2.resolve_revision()
        self.model, self.weights = source.load_pretrained(Dinov2Model), source.identifier

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.model.embeddings(normalize_imagenet(images))
        features = []
        for depth, layer in enumerate(self.model.encoder.layer, 1):
            tokens = layer(tokens)
            if depth in (9, 12):
                features.append(self.model.layernorm(tokens)[:, 1:])
        row_count = images.shape[2] // PATCH_SIZE
        return torch.cat(features, -1).transpose(1, 2).unflatten(2, (row_count, -1))


class _LoraAdapter(nn.Module):
    """Returns a low-rank update of one linear layer's weight matrix, initially zero."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(_LORA_RANK, in_features) / in_features**0.5)
        self.up = nn.Parameter(torch.zeros(out_features, _LORA_RANK))

    def forward(self) -> Tensor:
        return self.up @ self.down


class SaliencyHead(nn.Module):
    """Uses self-attention, because an object's saliency is relative to the other objects."""

    side: Tensor  # of the square input that images are resized to, in pixels

    def __init__(self, side: int = _POSITION_EMBEDDING_SIZE * PATCH_SIZE) -> None:
        super().__init__()
        channels, grid_side = _HEAD_CHANNELS, _POSITION_EMBEDDING_SIZE
        self.register_buffer("side", torch.tensor(float(side)))
        self.reduce = nn.Sequential(nn.Dropout(0.2), nn.Conv2d(768, channels, 1))
        self.place = nn.Parameter(torch.zeros(channels, grid_side, grid_side))  # position embedding
        self.compare = nn.Sequential(  # transformer encoder
            *(
                nn.TransformerEncoderLayer(
                    channels, 3, 2 * channels, 0, batch_first=True, norm_first=True
                )
                for _ in range(2)
            )
        )
        self.draw = nn.Sequential(  # logit decoder
            nn.Conv2d(channels, channels, 3, padding=1, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(channels, 4, 1),
            nn.PixelShuffle(2),
        )
        self.adapters = nn.ModuleList(_LoraAdapter(*shape) for shape in _ADAPTED_LAYER_SHAPES)

    def merge_adapter_weights(self, extractor: DinoFeatureExtractor) -> dict[str, Tensor]:
        """Return the weights of DINOv2's linear layers plus their updates, by state_dict key."""
        layers = [item for item in extractor.named_modules() if isinstance(item[1], nn.Linear)]
        return {
            f"{name}.weight": layer.weight + adapter()
            for (name, layer), adapter in zip(layers, self.adapters, strict=True)
        }

    def forward(self, features: Tensor) -> Tensor:
        """Map Bx768xhxw features to Bx1x2hx2w logits."""
        position_embedding = F.interpolate(self.place[None], features.shape[2:], mode="bilinear")
        grid = self.reduce(features) + position_embedding
        grid = self.compare(grid.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(grid.shape)
        return self.draw(grid)


class SaliencyPredictor:
    def __init__(self, weights_path: Path | None = None) -> None:
        self._extractor, self._head = DinoFeatureExtractor(), SaliencyHead()
        head_weights = load_weights(self._head, weights_path or get_shipped_weights_path("finder"))
        merged_weights = self._head.merge_adapter_weights(self._extractor)
        self._extractor.load_state_dict(merged_weights, strict=False)
        self.weights = f"{self._extractor.weights} + {head_weights}"

    @torch.inference_mode()
    def predict_saliency(self, image: RGB) -> Alpha:
        """Return the main subject's probability map, on a square grid that spans `image`."""
        side = int(self._head.side)
        logits = self._head(self._extractor(convert_to_square_tensor(image, side)))
        return F.interpolate(logits, side, mode="bilinear")[0, 0].sigmoid().numpy()
