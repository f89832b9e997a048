"""Published architectures, and the checkpoint folders that they come in."""

from nove.models.base import Model
from nove.models.decoder_spec import DecoderSpec
from nove.models.loader import build, load
from nove.models.registry import register
from nove.models.tokenizers.tokenizer import Tokenizer
from nove.models.transformer import Transformer
from nove.models.writer import save

__all__ = ["DecoderSpec", "Model", "Tokenizer", "Transformer", "build", "load", "register", "save"]
