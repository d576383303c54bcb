"""Translates FuxiCTR's preprocessing of each column into a field and its features."""

from dataclasses import dataclass

from fwfm.bundle.manifest import Field, Transform
from fwfm.encoding.values import features, fingerprints
from fwfm.errors import BadValue, FwfmError
from fwfm_export.importers.fuxictr.layout import Settings

DEFAULT_FILL = {"str": "", "int": 0, "float": 0}
NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # tokens that no number we accept can equal


@dataclass(frozen=True)
class Column:
    """One of FuxiCTR's columns, as a field."""

    field: Field
    features: list[str]
    rows: list[int]  # where FuxiCTR's table keeps NULL, then each feature
    spec: Settings  # the feature_map.json entry of the column that owns that table


def read_columns(
    settings: Settings, feature_map: Settings, tokens: Settings
) -> tuple[list[Column], list[str]]:
    """The model's fields in order, and the names of the columns that it does not read."""
    declared = _by_name(settings["feature_cols"])
    specs = {name: spec for entry in feature_map["features"] for name, spec in entry.items()}
    for name, changes in _by_name(settings.get("feature_specs") or []).items():
        specs[name] |= changes
    if not settings.get("rebuild_dataset", True):  # FuxiCTR then takes the data as it stands
        declared = {name: {"dtype": column["dtype"], "fill_na": None} for name, column in declared.items()}
    names = [name for name in settings.get("use_features") or specs if specs[name]["type"] != "meta"]

    columns = []
    for name in names:
        owner = specs[name].get("share_embedding", name)
        try:
            if (declared[name]["dtype"] == "str") != (declared[owner]["dtype"] == "str"):
                raise FwfmError(
                    f"it shares a vocabulary with {owner!r}, in which text and numbers look alike"
                )
            field = _field(name, declared[name], specs[name])
            columns.append(Column(field, *_vocabulary(field, tokens), specs[owner]))
        except FwfmError as error:
            raise FwfmError(f"field {name!r} cannot be imported exactly: {error}") from None
    return columns, [name for name in declared if name not in names]


def _by_name(entries: list[Settings]) -> dict[str, Settings]:
    """One entry may describe a list of columns."""
    return {
        str(name): entry
        for entry in entries
        for name in (entry["name"] if isinstance(entry["name"], list) else [entry["name"]])
    }


def _field(name: str, column: Settings, spec: Settings) -> Field:
    transform = _transform(name, column, spec)
    fill = column.get("fill_na", DEFAULT_FILL[column["dtype"]])
    if isinstance(fill, bool):
        raise FwfmError(f"YAML reads its fill_na as {fill}; put the value in quotes")
    return Field(name=name, transform=transform, fill=None if fill in (None, "") else str(fill))


def _transform(name: str, column: Settings, spec: Settings) -> Transform:
    dtype = column["dtype"]
    preprocess = column.get("preprocess")
    if spec["type"] not in ("categorical", "numeric"):
        raise FwfmError(f"its type is {spec['type']}, and a field holds one categorical or numeric value")
    if spec["type"] == "numeric" and column.get("normalizer"):
        raise FwfmError(
            f"its normalizer, {column['normalizer']}, is fitted and kept only in a pickle; "
            "scale the column before training instead"
        )
    for setting in ("feature_encoder", "category_processor"):
        if spec.get(setting):
            raise FwfmError(f"it has a {setting}, {spec[setting]}")
    if dtype not in DEFAULT_FILL or (spec["type"], dtype) == ("numeric", "str"):
        raise FwfmError(
            f"its dtype is {dtype}; a categorical column may be str, int or float, a numeric one int or float"
        )
    plain: Transform = "exact" if dtype == "str" else "number"
    if spec["type"] == "numeric":
        plain = "scale"
    if not preprocess:
        return plain
    if plain == "number" and preprocess in ("convert_to_bucket", f"convert_to_bucket({name})"):
        return "log_squared"
    raise FwfmError(
        f"its preprocess is {preprocess}, and only convert_to_bucket on a categorical column of numbers is "
        "known; compute the column before training instead"
    )


def _vocabulary(field: Field, tokens: Settings) -> tuple[list[str], list[int]]:
    rows: dict[str, int] = {"__OOV__": 0} if field.transform == "scale" else dict(tokens[field.name])
    null = rows.pop("__OOV__")
    padding = rows.pop("__PAD__", 0)
    if field.transform == "exact":
        if "" in rows and field.fill is not None:
            raise FwfmError(
                "it has one row for empty text and another for no value, and both are missing here"
            )
        return [*rows, "__PAD__"], [null, *rows.values(), padding]  # to FuxiCTR, that text is a token too
    for token in NOT_FINITE:
        rows.pop(token, None)
    try:
        fingerprints(field, [field.fill])
        # Tokens have been through `preprocess` already, so only their spelling is left to settle.
        numbers = features(Field(name=field.name, transform="number"), list(rows))
    except BadValue:
        raise FwfmError(
            "its dtype is a number, but its fill_na or a token of its vocabulary is not"
        ) from None
    if any(("." in token or "e" in token) and abs(float(token)) >= 2**53 for token in rows):
        raise FwfmError(
            "it was read as floats of 2^53 or more, which have lost digits; train with dtype int or str"
        )
    return numbers, [null, *rows.values()]
