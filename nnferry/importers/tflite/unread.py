"""Why each built-in operator that has no converter lacks one."""

_STRINGS = "it works on strings"
_TABLES = "LiteRT's hash tables have strings for their keys or their values"
_MARKER = "it marks a place in a running interpreter or in the schema, and computes nothing"

UNREAD = {
    "CONCAT_EMBEDDINGS": "the schema does not define it, and LiteRT has no kernel for it",
    "DELEGATE": _MARKER,
    "HASHTABLE": _TABLES,
    "HASHTABLE_FIND": _TABLES,
    "HASHTABLE_IMPORT": _TABLES,
    "HASHTABLE_SIZE": _TABLES,
    "LSH_PROJECTION": "it hashes the bytes of its input with FarmHash, which is not implemented",
    "PLACEHOLDER_FOR_GREATER_OP_CODES": _MARKER,
    "SKIP_GRAM": _STRINGS,
    "STABLEHLO_CUSTOM_CALL": "it calls code outside the file",
}
