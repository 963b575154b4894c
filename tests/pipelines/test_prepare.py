from probescope.pipelines.core.progress import Progress
from probescope.pipelines.study import prepare, read_study


def test_a_log_takes_the_place_of_the_questions_of_its_name(tiny_llama, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text(
        "domain,question,response,correct\ngeography,Where?,Here,1\ngeography,Where?,No,0\n"
    )
    given = {"model": str(tiny_llama[0]), "questions": ["geography", "arithmetic"], "limit": 5}
    study = read_study(None, given | {"answers": [str(log)]})
    domains = prepare(study, tmp_path / "none", Progress()).domains
    assert [(name, len(domain.questions)) for name, domain in domains.items()] == [
        ("geography", 1),
        ("arithmetic", 5),
    ]
