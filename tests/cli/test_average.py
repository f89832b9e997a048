import nove


def test_checkpoints_of_a_run_are_averaged_with_their_ties(command, model, run_folder, tmp_path):
    last, arguments = model[2].bias.detach().clone(), [run_folder / "step-00000001", run_folder]
    assert command("average", *arguments, "--weights", 3, 1, "-o", tmp_path / "soup")[0] == 0
    model.store.load(tmp_path / "soup")
    assert nove.allclose(model[2].bias, last - 1.5)
    assert nove.store.open_source(tmp_path / "soup").tied == {"model.2.weight": "model.0.weight"}
    code, text = command("average", *arguments, "-o", tmp_path / "soup")
    assert code == 2 and "--force" in text


def test_models_that_differ_write_nothing(command, run_folder, tmp_path):
    other = nove.nn.Linear(2, 2).store.save(tmp_path / "other")
    code, text = command("average", run_folder, other, "-o", tmp_path / "soup")
    assert code == 2 and "lacks" in text and not (tmp_path / "soup").exists()
