"""What TensorBoard's own plugins make of a run's events."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

from rltrain.runs import checkpoints
from tests.support import TINY, assert_same, interrupted, rows_of, summary_of, train, words
from tests.toys import Counter


class Drawn(Counter):
    """Draws from NumPy's global generator, both to pay and to paint."""

    def reward(self):
        return np.random.random()

    def render(self):
        return np.random.randint(0, 256, (2, 4, 3), np.uint8)


def events_under(folder):
    events = EventMultiplexer(tensor_size_guidance={"images": 0}).AddRunsFromDirectory(str(folder))
    events.Reload()
    return events


def steps_of(events, tag, run="."):
    return [event.step for event in events.Tensors(run, tag)]


def test_each_run_is_one_curve_and_one_filled_row_of_hparams(workdir):
    runs = {
        agent: train(f"agent={agent} env=pendulum hydra.run.dir=runs/{agent}") for agent in ("ddpg", "ppo")
    }
    events = events_under("runs")
    assert sorted(events.Runs()) == ["ddpg", "ppo"]
    assert steps_of(events, "eval/return", "ddpg") == [48, 96]

    context = backend_context.Context(TBContext(data_provider=MultiplexerDataProvider(events, "runs")))
    request = api_pb2.ListSessionGroupsRequest(slice_size=9, allowed_statuses=api_pb2.Status.values())
    table = list_session_groups.Handler(RequestContext(), context, "", request).run().session_groups
    assert [row.hparams["agent"].string_value for row in table] == ["ddpg", "ppo"]
    for row, own_key in zip(table, ("agent.tau", "agent.clip"), strict=True):
        metrics = {metric.name.tag: metric.value for metric in row.metric_values}
        assert metrics["eval/best_return"] == np.float32(summary_of(runs[row.name])["best_return"])
        assert row.hparams[own_key].number_value > 0
        assert row.hparams["train.overlap"].string_value == "False"

    (text,) = events.Tensors("ppo", "config/text_summary")
    lines = text.tensor_proto.string_val[0].decode().splitlines()
    assert [line.removeprefix("    ") for line in lines] == (
        runs["ppo"] / "config.yaml"
    ).read_text().splitlines()


def test_videos_leave_training_as_it_is_and_survive_a_resume(command):
    plain = train("agent=ddpg train.epochs=4", env=Drawn)
    filmed = interrupted(112, "agent=ddpg train.epochs=4 eval.video_every=2", env=Drawn)
    assert command("resume", filmed)[0] == 0
    assert_same(*(checkpoints.read(run / "checkpoints/last.pt")["weights"] for run in (plain, filmed)))
    assert [row["train/return"] for row in rows_of(plain)] == [row["train/return"] for row in rows_of(filmed)]

    events = events_under(filmed)
    assert steps_of(events, "eval/video") == [96, 192]
    assert steps_of(events, "eval/return") == [48, 96, 144, 192]
    gif = Image.open(io.BytesIO(events.Tensors(".", "eval/video")[0].tensor_proto.string_val[2]))
    assert (gif.size, gif.n_frames) == ((320, 160), 6)


def test_videos_of_an_env_that_cannot_draw_are_refused_at_the_start(command):
    code, _, error = command(*words(TINY, "agent=ddpg env=tests.toys:Counter eval.video_every=1"))
    assert code == 2 and "eval.video_every needs pictures" in error
    assert not Path("runs").exists()


def test_a_video_that_fails_does_not_stop_the_run(workdir, capsys):
    class Flaky(Drawn):
        def render(self):
            return super().render() if self.t < 4 else 1 / 0

    run = train("agent=ddpg eval.video_every=1", env=Flaky)
    assert summary_of(run)["status"] == "finished"
    notice = "no video: The env failed in the episode with seed 10000: it raised ZeroDivisionError"
    assert capsys.readouterr().out.count(notice) == 2
