"""Image features from a dictionary of patches that is learned by k-means (Coates, Lee and Ng 2011)."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from xxhash import xxh3_64_hexdigest

from gatelab.encoders.base import Encoder
from gatelab.encoders.conversion import resize_images
from gatelab.samples import ImageList, Images
from gatelab.utils.compute import enable_onednn_matmul, use_threads
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError, require_positive

MIN_AUTO_SIZE, MAX_AUTO_SIZE, MAX_SIZE = 16, 32, 256
MAX_FEATURE_COUNT = 200_000
FIT_IMAGE_COUNT, FIT_PATCH_COUNT = 3000, 20_000
MIN_PROJECTION_IMAGE_COUNT, IMAGES_PER_COMPONENT = 1000, 4  # Fewer images would overfit the directions.
KMEANS_ITERATIONS = 8
VARIANCE_FLOOR = 10  # In squared grey levels. It keeps the noise in flat patches from being amplified.
WHITENING_FLOOR = 0.03
THRESHOLD = 0.5
COLOUR_VARIANCE_RATIO = 0.1  # The total variance of the mean colours, relative to that of the other features.
# The operands of matrix products are scaled and rounded to integers, which sum exactly in float32. The
# output is therefore independent of the batch size.
PATCH_SCALE, FILTER_SCALE, FEATURE_SCALE, DIRECTION_SCALE = 32, 128, 128, 1024
CHUNK_VALUES = 1 << 18  # The number of filter responses that fit in one core's cache.


class PatchEncoder(Encoder):
    """Colour images with no download: responses to learned patch filters, pooled over a grid.

    Each patch is normalised by its own mean and variance. The filters are spherical k-means centroids of
    ZCA-whitened training patches. A response r gives the two features ReLU(r - 0.5) and ReLU(-r - 0.5), which
    are averaged over overlapping windows and square-rooted. With at least 1,000 training images, these
    features are projected on their principal directions, and half whitened. The mean colour of each grid cell
    is appended, because normalisation removes brightness. No image is stored.

    Args:
        filters: The number of filters. They give `2 * filters * grid**2` features.
        kernel: The side length of a patch in pixels.
        grid: The number of pooling windows along each side.
        size: The side length to which images are resized. By default their own, limited to 16 to 32 pixels.
        components: The maximum number of principal directions. 0 disables the projection.
    """

    input_kinds = ("image",)
    batch_size = 512

    def __init__(
        self,
        filters: int = 96,
        kernel: int = 6,
        grid: int = 4,
        size: int | None = None,
        components: int = 750,
    ) -> None:
        super().__init__()
        require_positive(filters=filters, grid=grid)
        if not (kernel >= 2 and kernel + grid <= (size or MIN_AUTO_SIZE) <= MAX_SIZE):
            raise InputError(
                f"encoder=patches needs kernel >= 2 and kernel + grid <= size <= {MAX_SIZE}; "
                f"got kernel={kernel}, grid={grid} and size={size}."
            )
        if (feature_count := 2 * filters * grid**2) > MAX_FEATURE_COUNT:
            raise InputError(f"encoder=patches allows {MAX_FEATURE_COUNT:,} features, not {feature_count:,}.")
        self.filters, self.kernel, self.grid, self.size = filters, kernel, grid, size
        self.components = components

    @property
    def sample(self) -> tuple[int, ...]:
        gains, cell_count = self.tensors.get("gains"), self.grid**2
        texture_width = 2 * self.filters * cell_count if gains is None else len(gains)
        return (texture_width + self.facts["channels"] * cell_count,)

    def fit_state(self, training: Sequence[Images | ImageList]) -> None:
        own_size = max(self.form.only_size or [MAX_AUTO_SIZE])
        size = self.size or min(max(own_size, MIN_AUTO_SIZE), MAX_AUTO_SIZE)
        total = sum(map(len, training))
        parts = [part.subsample(1 + FIT_IMAGE_COUNT * len(part) // total) for part in training]
        pixels = torch.cat([resize_images(part, self.form, size, colour=True) for part in parts])
        digests = np.concatenate([part.compute_digests() for part in parts])
        pixels = pixels[digests.argsort()]  # The result must not depend on the order of the parts.
        self.facts = {"size": size, "channels": 1 if (pixels == pixels[:, :1]).all() else 3}
        pixels = pixels[:, : self.facts["channels"]]

        generator = torch.Generator().manual_seed(0)
        windows = self._extract_patches(pixels)
        positions = [torch.randint(n, (FIT_PATCH_COUNT,), generator=generator) for n in windows.shape[:3]]
        patches = _normalize_patches(windows[*positions].flatten(1)).double() / PATCH_SCALE
        filters = _learn_filters(patches, self.filters, generator)
        self.tensors = {"filters": (filters * FILTER_SCALE).round().float()}

        projects = self.components > 0 and len(pixels) >= MIN_PROJECTION_IMAGE_COUNT
        texture, colour = self._compute_features(pixels if projects else pixels[:200])
        if projects:
            rank = min(self.components, len(texture) // IMAGES_PER_COMPONENT, texture.shape[1])
            self.tensors |= _fit_projection(texture, rank)
            texture = self._project_texture(texture)
        texture_variance, colour_variance = (x.var(0, correction=0).sum() for x in (texture, colour))
        weight = (COLOUR_VARIANCE_RATIO * texture_variance / colour_variance.clamp(min=1e-3)).sqrt()
        self.tensors["colour_weight"] = weight.clamp(min=0.1)

    def encode(self, batch: Images | ImageList) -> Tensor:
        pixels = resize_images(batch, self.form, self.facts["size"], colour=self.facts["channels"] == 3)
        texture, colour = self._compute_features(pixels)
        return torch.cat([self._project_texture(texture), colour * self.tensors["colour_weight"]], 1)

    def compute_cache_key(self) -> str:
        """Include the fitted state, which rounding can change from one machine to another."""
        state = [xxh3_64_hexdigest(self.tensors[name].numpy().tobytes()) for name in sorted(self.tensors)]
        return compute_digest(super().compute_cache_key(), state)

    @cached_property
    def _directions(self) -> Tensor:
        return self.tensors["directions"].float()

    def _project_texture(self, texture: Tensor) -> Tensor:
        if "directions" not in self.tensors:
            return texture
        with enable_onednn_matmul(len(texture)):
            centred = (texture - self.tensors["mean"]).mul_(FEATURE_SCALE).round_()
            return (centred @ self._directions).mul_(self.tensors["gains"])

    def _extract_patches(self, pixels: Tensor) -> Tensor:
        """View `[image, channel, row, column]` as `[image, row, column, kernel, kernel, channel]`."""
        windows = pixels.permute(0, 2, 3, 1).contiguous().unfold(1, self.kernel, 1).unfold(2, self.kernel, 1)
        return windows.movedim(3, 5)

    def _compute_features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pooled filter responses and the mean colours, both `[image_count, feature_count]`."""
        scale, side = PATCH_SCALE * FILTER_SCALE, pixels.shape[-1] - self.kernel + 1
        stride = max(1, min(round(side / (self.grid + 1)), side // self.grid))
        window = side - (self.grid - 1) * stride
        features = []
        with enable_onednn_matmul():
            for chunk in pixels.float().split(1 + CHUNK_VALUES // (self.filters * side**2)):
                patches = _normalize_patches(self._extract_patches(chunk).flatten(3))
                responses = F.softshrink(patches @ self.tensors["filters"], THRESHOLD * scale).movedim(3, 1)
                # The rectified halves are (|s| + s) / 2 and (|s| - s) / 2, so pooling can come first.
                signed = F.avg_pool2d(responses, window, stride)
                magnitude = F.avg_pool2d(responses.abs_(), window, stride)
                features.append(torch.cat([magnitude + signed, magnitude - signed], 1).flatten(1))
        texture = torch.cat(features).div_(2 * scale).clamp_(min=0).sqrt_()
        return texture, F.adaptive_avg_pool2d(pixels.float(), self.grid).flatten(1) / 255


def _normalize_patches(patches: Tensor) -> Tensor:
    """Give each patch `[..., value_count]` zero mean and a deviation of about `PATCH_SCALE`, in integers."""
    patches = patches.float()
    centred = patches - patches.mean(-1, keepdim=True)
    variance = torch.linalg.vector_norm(centred, dim=-1, keepdim=True).square_() / patches.shape[-1]
    return centred.mul_(PATCH_SCALE / (variance + VARIANCE_FLOOR).sqrt_()).round_()


def _fit_projection(x: Tensor, rank: int) -> dict[str, Tensor]:
    """Return principal directions of `x`, and gains that turn each variance into its square root."""
    with use_threads(1), enable_onednn_matmul():
        _, singular_values, directions = torch.svd_lowrank(x - (mean := x.mean(0)), rank, niter=1)
    deviations = (singular_values / len(x) ** 0.5).clamp(min=1e-3)
    gains = deviations.rsqrt() * deviations.mean().sqrt() / (FEATURE_SCALE * DIRECTION_SCALE)
    return {"mean": mean, "directions": (directions * DIRECTION_SCALE).round().short(), "gains": gains}


def _learn_filters(patches: Tensor, filter_count: int, generator: torch.Generator) -> Tensor:
    """Return filters `[value_count, filter_count]` that include the whitening of `patches`."""
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    whitening = directions / (variances + WHITENING_FLOOR).sqrt() @ directions.T
    whitened = patches @ whitening
    centroids = F.normalize(torch.randn(filter_count, patches.shape[1], generator=generator).double())
    for _ in range(KMEANS_ITERATIONS):
        similarities = whitened @ centroids.T
        nearest = similarities.abs().argmax(1)
        weights = similarities.gather(1, nearest[:, None])
        centroids = F.normalize(centroids.index_add(0, nearest, whitened * weights))
    return whitening @ centroids.T
