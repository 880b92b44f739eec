"""A suite as a LightningDataModule."""

from collections.abc import Mapping
from typing import Any

from gatelab.datamodules.base import SamplesDataModule
from gatelab.datamodules.encoding import EncodedSuite, encode_suite
from gatelab.datamodules.loading import load_folds, load_suite
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.settings import get_schema


class SuiteDataModule(SamplesDataModule):
    """Serves a suite as batches of `Samples`.

    Args:
        source: An `EncodedSuite`, or any source that `load_suite` accepts.
        encoder: Encoder name. Defaults to the suite's encoder.
        batch_size: Samples per batch and process.
        encoder_settings: Keyword arguments of the encoder.
        **options: Keyword arguments of `load_suite`.

    Raises:
        InputError: If an option is unknown, or is given together with an `EncodedSuite`.
    """

    def __init__(
        self,
        source: Any = "demo",
        encoder: str | None = None,
        batch_size: int = 128,
        encoder_settings: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(batch_size)
        valid_keys = get_schema(load_folds).keys() - {"folds"}
        for key in options.keys() - valid_keys:
            raise make_choice_error("argument", key, valid_keys)
        if isinstance(source, EncodedSuite) and (encoder or encoder_settings or options):
            raise InputError("source is an EncodedSuite, which is already encoded. Pass only batch_size.")
        self.source, self.options = source, options
        self.encoder, self.encoder_settings = encoder, encoder_settings

    def build_encoded_suite(self) -> EncodedSuite:
        if isinstance(self.source, EncodedSuite):
            return self.source
        return encode_suite(load_suite(self.source, **self.options), self.encoder, self.encoder_settings)
