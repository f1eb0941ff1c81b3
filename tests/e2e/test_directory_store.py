"""tests/cluster runs the same tests on a real API server, so that the sandbox is no kinder than Kubernetes."""

import pytest

from store_contract import StoreContract
from store_driver import Driver


class TestDirectory(StoreContract):
    @pytest.fixture
    def open_store(self, tmp_path):
        return lambda: Driver("--store", tmp_path / "store")

    @pytest.fixture
    def namespace(self):
        return "shop"
