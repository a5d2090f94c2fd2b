"""Why each operator of ONNX that has neither a converter nor a function body lacks one."""

from nnferry.formats.onnx import MICROSOFT, ML

_TRAINING = "ai.onnx.preview.training"

# By domain and reason.
UNREAD = {
    ("", "it works on strings"): "RegexFullMatch StringConcat StringNormalizer StringSplit",
    ("", "it decodes a file, which no tensor operator does"): "ImageDecoder",
    ("", "not implemented"): "DequantizePacked MaxRoiPool TfIdfVectorizer",
    (ML, "it works on strings"): "CategoryMapper",
    (ML, "it works on maps"): "CastMap DictVectorizer",
    (_TRAINING, "it trains a model"): "Adagrad Adam Gradient Momentum",
    (MICROSOFT, "it works on strings"): "Tokenizer",
    (MICROSOFT, "it is a whole search around a model; convert that model"): (
        "BeamSearch GreedySearch Sampling WhisperBeamSearch"
    ),
    (MICROSOFT, "not implemented"): (
        "AttnLSTM BifurcationDetector BranchwiseRMSNorm DecoderMaskedMultiHeadAttention "
        "DynamicTimeWarping EngramGate GatedDeltaNet GatherPacked HyperConnectionPostMix HyperConnectionPreMix "
        "LinearAttentionGate MatMulFpQ4 MaxpoolWithMask MoEGroupRouter MRotaryEmbedding "
        "MurmurHash3 NGramHashMapping NGramRepeatBlock QMoE SampleOp SparseAttention "
        "SparseToDenseMatMul VarlenCausalConvWithState VarlenNGramHashMapping WordConvEmbedding"
    ),
}


def why_unread(domain: str, op: str) -> str | None:
    return next((why for (owner, why), names in UNREAD.items() if owner == domain and op in names.split()), None)
