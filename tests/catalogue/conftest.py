import pytest
import torch

import fwfm
from fwfm.bundle.manifest import Field
from fwfm.encoding.vocabulary import Vocabulary
from fwfm_export.export import write_bundle
from fwfm_export.networks.fwfm import FwFM

FIELDS = {
    Field(name="site"): ["nba.com", "cnn.com"],
    Field(name="advertiser", null_tokens=("NA",)): ["nike", "adidas", "17", ""],
    Field(name="list_price", transform="buckets", edges=(1.0, 1000.0)): ["0", "1", "2"],
    Field(name="tags", is_list=True, separator="|"): ["sport", "news"],
}


@pytest.fixture(scope="session")
def write_model(tmp_path_factory):
    """Writes a bundle with random weights for some fields, each with its features."""

    def write(fields, make_network=None):
        torch.manual_seed(0)
        vocabulary = Vocabulary.build(list(fields), list(fields.values()))
        n, m = len(fields), vocabulary.size
        if make_network:
            network = make_network(n, m)
        else:
            network = FwFM(n, torch.randn(m, 3) / 2, torch.randn(n * (n - 1) // 2), "felv", torch.randn(m, 3))
        out = tmp_path_factory.mktemp("bundles") / "bundle"
        write_bundle(out, network, vocabulary, model="random")
        return out

    return write


@pytest.fixture(scope="session")
def shop_model(write_model):
    return write_model(FIELDS)


@pytest.fixture
def folder(shop_model, tmp_path):
    fwfm.publish(shop_model, tmp_path / "models")
    return tmp_path / "models"
