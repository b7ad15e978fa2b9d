import pytest
import trustme
from hypothesis import settings

from tests.support.broker import Mosquitto
from tests.support.inline import InlineGateway, InlineReceiver
from tests.support.postgres import Cluster
from tests.support.processes import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def gateway(tmp_path):
    with InlineGateway(tmp_path) as gateway:
        yield gateway


@pytest.fixture
def receiver(tmp_path):
    with InlineReceiver(tmp_path) as receiver:
        yield receiver


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres(cluster):
    """An empty database. Its `url` is for `site.receiver` and `InlineReceiver`."""
    with cluster.database() as database:
        yield database


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """Runs a test on each database. For SQLite it is None."""
    return request.getfixturevalue("postgres").url if request.param == "postgresql" else None


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with ca.pem, server.pem and client.pem (each with its key), and stranger.pem."""
    folder = tmp_path_factory.mktemp("certificates")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "stranger.pem")
    for name, subject in (("server", "127.0.0.1"), ("client", "ridge-1")):
        issued = authority.issue_cert(subject, common_name=subject)
        issued.private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")
    return folder
