from pathlib import Path

from typer.testing import CliRunner

from pollensynth.cli.app import app
from pollensynth.errors import UserError
from tests.sources.fetch.archives import files_in, zip_of


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_download_fetches_what_it_can_and_sources_shows_it(hosts, tmp_path):
    hosts.figshare(12536573, {"POLLEN73S.zip": zip_of({"zea_mays/1.jpg": b"1"})}, 23307950)
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("sources: [{use: pollen73s}, {use: cretan, optional: true}]")
    assert "cached in" not in run("sources").stdout
    assert hosts.api.requests == []

    result = run("download", recipe)
    root = Path(result.stdout.removeprefix("pollen73s: ").strip())
    assert files_in(root) == {"zea_mays/1.jpg": b"1"}
    assert "To download: at least" in result.stderr and "cretan was left out" in result.stderr
    assert isinstance(run("download", recipe, "--strict").exception, UserError)

    hosts.api.requests.clear()
    listing = run("sources").stdout
    assert f"licence: Stand-in licence\n  files: cached in {root}\n" in listing
    assert "not cached; at https://zenodo.org/records/4756361" in listing
    assert hosts.api.requests == []
