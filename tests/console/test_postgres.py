import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway import Fenced
from gateway.model.encoding import b64
from gateway.service.background import announcing
from gateway.testing import TemporaryGateway
from tests.console.support import declare, link_code, service_of
from tests.identity.helpers import Server
from tests.programs import program
from tests.servers import Postgres


def test_links_the_timeline_and_the_webhook_hold_on_postgresql_with_rivals(tmp_path, plain):
    program("opa")
    (tmp_path / "secret").write_text("whsec_" + b64(bytes(32)))
    with Postgres() as postgres, Server() as receiver, ThreadPoolExecutor(4) as threads:
        receiver.routes["/"] = dict
        settings = f"""
            storage.database = "{postgres.new_database()}"
            webhook = {{ url = "{receiver.url}", secret_file = '{tmp_path / "secret"}' }}
        """
        with TemporaryGateway(settings=settings) as gateway:
            code, clients = link_code(gateway), [plain(gateway, roles=None) for _ in range(4)]
            assert sorted(threads.map(lambda client: client.sign_in(code).status_code, clients)) == [303, 401, 401, 401]

            declare(gateway)
            with pytest.raises(Fenced):
                declare(gateway)
            assert [event.type for event in gateway.approver().timeline("claim")] == ["refusal", "save", "decision"]

            gateway.verify()
            list(threads.map(announcing.announce, [service_of(gateway).context] * 4, [threading.Event()] * 4))
            assert len(receiver.requests) == 1
