from builder.console.report import Reporter
from builder.fetch.sources import Sources
from builder.project import Project
from builder.settings import load_settings
from builder.verify.model import lay_out_files
from tests.support import sha256


def test_a_check_gets_its_own_files_and_downloads_no_others(isolated, project, server, tmp_path):
    def pin(name, **keys):
        return {"url": server.add(name, name.encode()), "sha256": sha256(name.encode())} | keys

    checks = [
        {"name": "one", "script": "a.py", "files": [pin("a.json"), pin("b.json", into="x/y")]},
        {"name": "two", "script": "a.py", "files": [pin("c.json")]},
    ]
    project.add("app", source=pin("app-1.0.tar"), verify={"checks": checks})
    recipe, folder = Project(project.root).recipe("app", "1.0"), tmp_path / "run"
    lay_out_files(Sources(load_settings(), Reporter()), recipe, "app-one", folder, "3.11")
    found = {p.relative_to(folder).as_posix(): p.read_text() for p in folder.rglob("*.json")}
    assert found == {"a.json": "a.json", "x/y/b.json": "b.json"}
    assert not any("c.json" in str(request) for request in server.requests)
