"""Why each layer of OpenVINO's operation sets that has no converter lacks one."""

_STRINGS = "it works on strings"

UNREAD = {
    "StringTensorPack": _STRINGS,
    "StringTensorUnpack": _STRINGS,
}
