"""ExpertMatcher's encoder (Sharma et al. 2019): every sample becomes 784 features."""

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from gatelab.encoders.base import Encoder
from gatelab.encoders.conversion import convert_to_matrix, resize_images
from gatelab.samples import ImageList, Images, Raw, Table, Vectors

SIDE = 28


class PixelEncoder(Encoder):
    """Images as 28x28 grey pixels in [0,1]; vectors of any width average-pooled to 784 features."""

    input_kinds = ("image", "vector", "table")

    @property
    def sample(self) -> tuple[int, ...]:
        return (SIDE * SIDE,)

    def extend_form(self, raw: Raw) -> None:
        if raw.kind in self.input_kinds:
            self.form = self.form.merge_with([raw])
        self.form.check(raw)

    def encode(self, batch: Images | ImageList | Vectors | Table) -> Tensor:
        if isinstance(batch, Images | ImageList):
            return resize_images(batch, self.form, SIDE, colour=False) / 255
        return adaptive_avg_pool1d(convert_to_matrix(batch, self.form).float(), SIDE * SIDE)
