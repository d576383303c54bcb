"""The middle of a job's life, where it is more than one model's run on a few candidates."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np
import orjson

from fwfm.catalogue.ads import Offer
from fwfm.catalogue.auction import rank, score_ids
from fwfm.catalogue.decision import Decision, checked_bids, decide
from fwfm.encoding.encoded import Floats
from fwfm.engine.batcher import IN_STEP, Step
from fwfm.engine.job import AuctionTerms, Job, Query
from fwfm.engine.refusals import OverLimit
from fwfm.engine.versions import ServedCatalogue, ServedLineup, Version
from fwfm.errors import InputError

NO_CATALOGUE = (
    "this server has no catalogue; give its model folder one with `fwfm catalogue FOLDER DATA --key COLUMN`"
)
BRIEF_BYTES = 8192
PLAIN = AuctionTerms()


def run_auction(
    job: Job,
    lineup: ServedLineup,
    default: Version,
    parts: Iterable[Query | None],
    pause: Callable[[Job], Iterator[None]],
) -> Generator[Step, Any, tuple[Query, Decision]]:
    """Score each part by each model, or ask the catalogue, and decide. Gives one query for the whole."""
    versions: list[Version] = []
    scores: list[list[Floats]] = []  # by part, then by model
    explanations: list[orjson.Fragment] = []
    ignored: set[str] = set()
    try:
        for part in parts:
            if part is None:
                yield from pause(job)
                continue
            query = part
            terms = part.terms or PLAIN
            versions = versions or _versions_for(terms, job, lineup, default)
            ignored.update(_ignored_names(query, versions))
            if job.codec.explains:
                explained = default.model.explain_as_json(query.candidates)
                explanations += map(orjson.Fragment, explained.texts)
                scores.append([explained.probabilities])
            elif terms.ids is None and not terms.ranks_catalogue:
                by_model = []
                for version in versions:
                    by_model.append((yield version, version.encode(query.candidates)))
                scores.append(by_model)
    except InputError as error:
        raise _moved_down(error, sum(len(by_model[0]) for by_model in scores)) from None

    if scores:
        by_model = scores[0] if len(scores) == 1 else list(map(np.concatenate, zip(*scores, strict=True)))
        bids = None if terms.bids is None else checked_bids(terms.bids, len(by_model[0]))
        decision = decide(by_model, bids, terms.top_k)
    else:
        decision = yield from _among_catalogue(job, lineup.catalogue, query, terms, versions, pause)
    query.candidates.ignored = ignored
    query.explanations = explanations
    if terms.models:
        query.versions = {version.served.model: version.name for version in versions}
    return query, decision


def _versions_for(terms: AuctionTerms, job: Job, lineup: ServedLineup, default: Version) -> list[Version]:
    if terms.models is None:
        return [default]
    versions = []
    for place, name in enumerate(terms.models):
        if name not in lineup.models:
            raise InputError(("models", place), f"no such model; this server has {lineup.model_names}")
        if name in terms.models[:place]:
            raise InputError(("models", place), "this model is named twice")
        versions.append(default if name == job.model else lineup.models[name].draw(job.routing_key))
    return versions


def _ignored_names(query: Query, versions: list[Version]) -> Iterable[str]:
    """Those that no model has, and those that only models which were not asked have."""
    candidates = query.candidates
    if not candidates.is_for_several_models:
        return candidates.ignored
    first = versions[0].fields
    if first.issuperset(candidates.context) and first.issuperset(candidates.names):
        return candidates.ignored
    sent = {*candidates.context, *candidates.names}.difference(*(version.fields for version in versions))
    return [*candidates.ignored, *filter(candidates.brings, sent)]


def _among_catalogue(
    job: Job,
    served: ServedCatalogue | None,
    query: Query,
    terms: AuctionTerms,
    versions: list[Version],
    pause: Callable[[Job], Iterator[None]],
) -> Generator[Step, None, Decision]:
    if served is None:
        raise InputError(() if terms.ranks_catalogue else ("ids",), NO_CATALOGUE)
    keeps_step = _is_brief(job, served, terms)
    if keeps_step:
        yield IN_STEP
    offers = [_offer(served, version, query) for version in versions]
    if keeps_step:
        yield IN_STEP
    if terms.ids is None:
        assert terms.top_k
        most = versions[0].served.settings.max_instances
        if min(terms.top_k, len(served.catalogue)) > most:
            raise OverLimit(f"a reply may have at most {most} ads (--max-instances); lower `top_k`")
        steps = rank(served.catalogue, offers, terms.top_k, terms.where, terms.exclude)
    else:
        steps = score_ids(served.catalogue, offers, terms.ids, terms.bids, terms.top_k)
    try:
        while True:
            next(steps)
            yield from pause(job)
    except StopIteration as end:
        decision: Decision = end.value
    if keeps_step:
        yield IN_STEP
    for version, probabilities in zip(versions, decision.by_model, strict=True):
        version.observe(probabilities)
    return decision


def _is_brief(job: Job, served: ServedCatalogue, terms: AuctionTerms) -> bool:
    """Whether a slice's worth of such jobs takes only a few milliseconds."""
    if len(job.message.body) > BRIEF_BYTES:
        return False
    if terms.ids is not None:
        return len(terms.ids) <= served.most_brief_scores
    return (
        len(served.catalogue) <= served.most_brief_estimates
        and (terms.top_k or 0) <= served.most_brief_scores
    )


def _offer(served: ServedCatalogue, version: Version, query: Query) -> Offer:
    ads = served.ads.get(version.staged.folder)
    if ads is None:
        reason = served.refusals.get(version.staged.folder, "it could not be loaded")
        raise InputError((), f"version {version.name} cannot score the catalogue: {reason}")
    context = query.candidates.context
    if not version.fields.issuperset(context):
        context = {name: value for name, value in context.items() if name in version.fields}
    return ads.in_context(context, version.field_counts)


def _moved_down(error: InputError, rows: int) -> InputError:
    """A fault in a part, located in the whole request, which has so many rows before that part."""
    location = list(error.location)
    if rows and location and location[0] in ("instances", "columns", "inputs"):
        for place, key in enumerate(location):
            if isinstance(key, int) and location[place - 1] != "inputs":  # there it is a tensor's number
                location[place] = key + rows
                return InputError(tuple(location), error.reason, error.kind)
    return error
