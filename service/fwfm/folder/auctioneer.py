"""A model folder's catalogue in Python: the auctions of `/predict` and `/rank`, without a server."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from fwfm.bundle import files
from fwfm.catalogue import auction
from fwfm.catalogue.ads import Ads, Offer
from fwfm.catalogue.catalogue import Catalogue
from fwfm.catalogue.decision import Decision, checked_bids, decide
from fwfm.catalogue.filters import Where
from fwfm.catalogue.preparing import prepare
from fwfm.catalogue.stored import CATALOGUE, copy_verified
from fwfm.encoding.candidates import Values, from_python, without_unused
from fwfm.errors import BundleError, CatalogueError, InputError
from fwfm.folder.catalogue import versions_in_use
from fwfm.folder.state import column_names, read_selection
from fwfm.model.model import Model

Reply = dict[str, Any]


class Member(NamedTuple):
    """One of an auctioneer's models."""

    version: str
    ads: Ads
    unused: frozenset[str]  # names that only other models or versions read


class Auctioneer:
    """Get one from `load_catalogue`; it may be shared between threads.

    Each method takes the keys of a request, and gives the dict that the server's reply holds.
    """

    def __init__(self, catalogue: Catalogue, members: Mapping[str, Member]) -> None:
        self.catalogue = catalogue
        self._members = members
        self._first = next(iter(members))

    def predict(
        self,
        instances: Any = None,
        context: Values | None = None,
        *,
        ids: Sequence[Any] | None = None,
        bids: Sequence[float] | None = None,
        top_k: int | None = None,
        models: Sequence[str] | None = None,
    ) -> Reply:
        """Score the catalogue's `ids`, or else `instances` as `Model.predict` takes them."""
        if (instances is None) == (ids is None):
            raise InputError((), "give either instances or ids")
        if top_k is not None:
            _check_top_k(top_k)
        members = self._chosen(models)
        if ids is not None:
            offers, ignored = _offers(members, context)
            steps = auction.score_ids(self.catalogue, offers, _listed("ids", ids), bids, top_k)
            return self._reply(auction.finish(steps), members, ignored, models)
        by_model = []
        unread = []
        for member in members.values():
            candidates = from_python(instances, context, member.unused)
            by_model.append(member.ads.model.score([member.ads.model.encode(candidates)]))
            unread.append(set(candidates.ignored))
        amounts = None if bids is None else checked_bids(bids, len(by_model[0]))
        return self._reply(decide(by_model, amounts, top_k), members, set.intersection(*unread), models)

    def rank(
        self,
        context: Values | None = None,
        *,
        top_k: int,
        where: Where | None = None,
        exclude: Sequence[Any] = (),
        models: Sequence[str] | None = None,
    ) -> Reply:
        """The best `top_k` of the ads that pass `where` and are not in `exclude`."""
        _check_top_k(top_k)
        members = self._chosen(models)
        offers, ignored = _offers(members, context)
        steps = auction.rank(self.catalogue, offers, top_k, where, _listed("exclude", exclude))
        return self._reply(auction.finish(steps), members, ignored, models)

    def _chosen(self, models: Sequence[str] | None) -> dict[str, Member]:
        names = [self._first] if models is None else list(models)
        if not names or len(self._members.keys() & set(names)) < len(names):
            known = ", ".join(map(repr, self._members))
            raise InputError(("models",), f"name one or more of {known}, each once")
        return {name: self._members[name] for name in names}

    def _reply(
        self,
        decision: Decision,
        members: Mapping[str, Member],
        ignored: set[str],
        models: Sequence[str] | None,
    ) -> Reply:
        asked = {} if models is None else {name: member.version for name, member in members.items()}
        reply = decision.reply(self._first, self._members[self._first].version, asked, ignored)
        unknown_ids = reply.pop("unknown_ids", None)  # the caller's own objects, which JSON may not hold
        plain: Reply = orjson.loads(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY))
        if unknown_ids is not None:
            plain["unknown_ids"] = unknown_ids
        return plain


def _check_top_k(top_k: int) -> None:
    if not hasattr(top_k, "__index__") or top_k < 1:
        raise InputError(("top_k",), "expected a whole number of at least 1")


def _listed(name: str, ids: Sequence[Any]) -> list[Any]:
    if isinstance(ids, str | bytes):
        raise InputError((name,), "expected a list of ids")
    return ids.tolist() if hasattr(ids, "tolist") else list(ids)


def _offers(members: Mapping[str, Member], context: Values | None) -> tuple[list[Offer], set[str]]:
    """And the context's names that none of the models reads."""
    offers = []
    ignored = set(context or ())
    for member in members.values():
        own, unread = without_unused(context, member.unused)
        offers.append(member.ads.in_context(own))
        ignored.intersection_update(unread)
    return offers, ignored


def _load_live(path: Path, private: Path) -> tuple[str, Model, frozenset[str]]:
    """A bundle, or a model folder's live version: its name, its model, and the names that it accepts."""
    private.mkdir()
    if (path / files.MANIFEST).exists():
        manifest = files.copy_verified(path, private)
        return manifest.version, Model(private), column_names(manifest)
    name = next(iter(versions_in_use(path)), None)
    if name is None:
        raise BundleError(f"{path} has no live version; add one with `fwfm publish`")
    manifest = files.copy_verified(path / name, private)
    return name, Model(private), column_names(manifest) | read_selection(path).known_fields


def load_catalogue(
    folder: str | os.PathLike[str],
    *,
    name: str = "fwfm",
    models: Mapping[str, str | os.PathLike[str]] | None = None,
) -> Auctioneer:
    """The folder's catalogue and live version, as they are now.

    As in `fwfm serve`, that model is called `name`, and `models` are further bundles or model folders.
    """
    folder = Path(folder)
    if not (folder / CATALOGUE).exists():
        raise CatalogueError(f"{folder} has no catalogue; add one with `fwfm catalogue`")
    if name in (models or {}):
        raise InputError(("models", name), "this is the name of the folder's own model")
    # The mappings outlive the folder, so nothing is left behind however the process ends.
    with tempfile.TemporaryDirectory(prefix="fwfm-load-") as temporary:
        private = Path(temporary)
        copy_verified(folder / CATALOGUE, private / CATALOGUE)
        catalogue = Catalogue(private / CATALOGUE)
        loaded = {}
        known: frozenset[str] = frozenset()
        for place, (each, path) in enumerate({name: folder, **(models or {})}.items()):
            version, model, names = _load_live(Path(path), private / str(place))
            rows = private / f"{place}.rows"
            prepare(catalogue, model, rows)
            loaded[each] = version, Ads(model, rows)
            known |= names
    members = {
        each: Member(version, ads, known.difference(ads.model.manifest.names))
        for each, (version, ads) in loaded.items()
    }
    return Auctioneer(catalogue, members)
