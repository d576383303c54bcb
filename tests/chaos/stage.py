"""What every scenario needs: models, requests with their right scores, and a server to watch."""

import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import polars as pl
import psutil
import torch

from benchmarks.workloads import AUCTION, SINGLE, Traffic, reference, requests
from chaos.load import ABANDONED, LOST, Case, load, post
from fwfm.bundle.files import MANIFEST, read_manifest
from fwfm.bundle.manifest import Field
from fwfm.encoding.vocabulary import Vocabulary
from fwfm.folder.commands import publish
from fwfm_export.export import write_bundle
from fwfm_export.networks.fwfm import FwFM
from support.servers import serve

MODELS = 3  # so that a version differs from the two before it


class Usage(NamedTuple):
    memory_mb: float  # proportional set size of all the server's processes, less mapped files
    threads: int = 0
    descriptors: int = 0  # besides live connections, whose number is up to the client
    temporary_files: int = 0
    mapped_files: int = 0  # of versions


class Stage:
    """With `pinned`, servers get the first CPU, and everything else the others."""

    def __init__(self, root, shape, pinned=False):
        self.root, self.shape = root, shape
        cpus = sorted(os.sched_getaffinity(0))
        self.server_cpus, self.client_cpus = (cpus[:1], cpus[1:]) if pinned else (cpus, cpus)
        self.weights = [self._build(model) for model in range(MODELS)]

    def _build(self, model):
        """Models differ in their weights and their vocabulary's order, so a mix of two shows."""
        shape, weights = self.shape, dict(self.shape.weights())
        weights["embeddings"] = np.roll(weights["embeddings"], model, axis=0)
        stored = weights["embeddings"].copy()
        features = []
        for null, size, values in zip(shape.nulls, shape.sizes, shape.vocabulary().values(), strict=True):
            features.append(values[model:] + values[:model])
            stored[null + 1 : null + 1 + size] = np.roll(stored[null + 1 : null + 1 + size], -model, axis=0)
        vocabulary = Vocabulary.build([Field(name=name) for name in shape.names], features)
        pairs = weights["pair_weights"][np.triu_indices(shape.fields, 1)]
        v, r, w = map(torch.from_numpy, (stored, pairs, weights["linear_filv"]))
        network = FwFM(shape.fields, v, r, "filv", w, float(weights["bias"]))
        write_bundle(self.root / f"model{model}", network, vocabulary, model="fwfm-filv")
        return weights

    def directory(self):
        return Path(tempfile.mkdtemp(dir=self.root))

    def publish(self, folder, number, **options):
        """Publish version "v{number}", a renamed copy of one of the models."""
        source = self.root / f"model{number % MODELS}"
        manifest = read_manifest(source).model_copy(update={"version": f"v{number}"})
        with tempfile.TemporaryDirectory(dir=self.root) as bundle:
            for name in manifest.checksums.keys() - {MANIFEST}:
                Path(bundle, name).hardlink_to(source / name)
            Path(bundle, MANIFEST).write_text(manifest.model_dump_json())
            publish(Path(bundle), folder, keep=3, force=True, **options)

    def folder(self):
        folder = self.directory()
        self.publish(folder, 0)
        return folder

    def good(self, count, traffic=AUCTION, form="instances", headers=""):
        return [
            Case(
                post(orjson.dumps({"context": request.context, form: getattr(request, form)}), headers),
                scores=np.array([reference(weights, request.rows) for weights in self.weights]),
            )
            for request in requests(self.shape, traffic, count)
        ]

    def catalogues(self, ads, contexts=2):
        """Two catalogues with the same keys for other ads and other bids, and requests to them."""
        random, keys = np.random.default_rng(0), np.array([f"a{ad}" for ad in range(ads)])
        drawn = next(requests(self.shape, Traffic(ads, AUCTION.context), 1))
        orders = [random.permutation(ads) for _ in range(2)]
        bids = [random.uniform(1, 2, ads) for _ in orders]
        frames = [
            pl.DataFrame(drawn.columns)[order].with_columns(id=keys, bid=own_bids)
            for order, own_bids in zip(orders, bids, strict=True)
        ]
        cases = []
        for request in requests(self.shape, AUCTION, contexts):
            rows = drawn.rows.copy()
            rows[:, : AUCTION.context] = request.rows[0, : AUCTION.context]
            parts = np.array_split(rows, ads // 500 + 1)
            by_model = [
                np.concatenate([reference(weights, part) for part in parts]) for weights in self.weights
            ]
            scores = np.array(by_model)[:, orders]  # [models, catalogues, ads]
            best = np.argsort(-scores * bids, kind="stable")[..., :10]
            ranking = post(orjson.dumps({"context": request.context, "top_k": 10}), path="/rank")
            cases.append(Case(ranking, 200, np.take_along_axis(scores, best, 2), keys[best].tolist()))
            for chosen in random.integers(ads, size=(10, 100)):
                body = {"context": request.context, "ids": keys[chosen].tolist()}
                cases.append(Case(post(orjson.dumps(body)), scores=scores[..., chosen]))
        return frames, cases

    def mixed(self, count):
        """Good requests of three forms, with bad and abandoned ones among them."""
        good = self.good(count) + self.good(count, form="columns") + self.good(count, SINGLE)
        field, whole = self.shape.names[0].encode(), good[0].wire
        bad = [
            Case(post(b'{"instances": [{"'), 422),
            Case(post(b'{"instances": [{"no such field": 1}]}'), 422),
            Case(post(b'{"instances": [{"%s": [1]}]}' % field), 422),
            Case(post(b'{"instances": [{"%s": NaN}]}' % field), 422),
            Case(post(b'{"instances": [{"%s": "\xff\xfe"}]}' % field), 422),
            Case(post(b'{"instances": ' + b"[" * 5000), 422),
            Case(post(orjson.dumps({"instances": [{}] * 10_001})), 413),
            Case(b"not HTTP at all\r\n\r\n", 400),
            Case(whole, ABANDONED),
            Case(whole[:30], ABANDONED),
            Case(whole[: len(whole) // 2], ABANDONED),
        ]
        silent = Case(whole[: len(whole) // 2], LOST)  # half a request, until the server hangs up
        cases = [*good, *bad * (count // 20), silent]
        return [cases[index] for index in np.random.default_rng(0).permutation(len(cases))]

    @contextmanager
    def serve(self, folder, *options, port=None, **process_options):
        scratch, ours = self.directory(), os.sched_getaffinity(0)
        os.sched_setaffinity(0, self.server_cpus)  # for the server to inherit
        try:
            with serve(
                folder, *options, port=port, env={"TMPDIR": str(scratch)}, **process_options
            ) as server:
                os.sched_setaffinity(0, self.client_cpus)
                server.scratch = scratch
                yield server
        finally:
            os.sched_setaffinity(0, ours)

    def in_idle_time(self, function, *arguments):
        """Publishing and measuring must not delay the load generator, as they would not on a real fleet."""
        if self.server_cpus == self.client_cpus:  # nothing is timed, and there may be no idle time
            return function(*arguments)
        idle = (0, os.SCHED_IDLE, os.sched_param(0))
        with ThreadPoolExecutor(1, initializer=os.sched_setscheduler, initargs=idle) as pool:
            return pool.submit(function, *arguments).result()

    def load(self, port, cases, rate):
        return load(port, cases, rate, self.client_cpus)


def _clients(process):
    return sum(each.status == psutil.CONN_ESTABLISHED for each in process.net_connections("tcp4"))


def _processes(server):
    parent = psutil.Process(server.process.pid)
    return [parent, *parent.children(recursive=True)]


def memory_mb(server):
    rollups = "".join(Path(f"/proc/{each.pid}/smaps_rollup").read_text() for each in _processes(server))
    return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollups))) / 1000


def usage(server):
    processes = _processes(server)
    maps = "".join(Path(f"/proc/{each.pid}/maps").read_text() for each in processes)
    return Usage(
        memory_mb(server),
        sum(process.num_threads() for process in processes),
        sum(process.num_fds() - _clients(process) for process in processes),
        sum(len(names) for _, _, names in os.walk(server.scratch)),
        len(set(re.findall(rf"{server.scratch}\S+", maps))),
    )
