from random import Random

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from moorage import Gpu, InputError, Resources, sim
from moorage.sim.gym import SchedulingEnv

HOUR = 3600
CORE = Resources({"cpu": 1})


def random_jobs(count):
    random = Random(1)
    return [
        sim.Job(f"j{at}", CORE, Gpu(1), at * 600, random.randint(1, 9) * 600, nodes=random.randint(1, 3))
        for at in range(count)
    ]


def play(env, choose, seed=0):
    """The rewards of an episode."""
    (observation, info), rewards, has_ended = env.reset(seed=seed), [], False
    while not has_ended:
        observation, reward, has_ended, _, info = env.step(choose(observation, info["action_mask"]))
        assert observation in env.observation_space
        rewards.append(reward)
    return rewards


def test_gymnasiums_checker_passes():
    env = gymnasium.make("moorage/Scheduling-v0", nodes="2 x cpu=4 gpu=2", workload=random_jobs(40), episode_jobs=10)
    check_env(env.unwrapped)


def test_an_observation_shows_the_waiting_jobs_and_the_free_room():
    jobs = [
        sim.Job("a", Resources({"cpu": 2}), Gpu(1), duration=HOUR),
        sim.Job("b", CORE, Gpu(2), duration=HOUR, estimate=3 * HOUR),
        sim.Job("c", CORE),
        sim.Job("d", CORE, duration=0),
        sim.Job("e", CORE, duration=0),
    ]
    env = SchedulingEnv("1 x cpu=4 gpu=2", jobs, window=2)
    _, info = env.reset(seed=0)
    assert (env.resources, list(info["action_mask"])) == (["cpu", "moorage/gpu"], [1, 1, 0])
    observation, reward, _, _, info = env.step(0)
    assert observation["jobs"].tolist() == [[0.25, 1, 0.75, 0, 0], [0.25, 0, 1, 0, 1]]
    assert (observation["free"].tolist(), observation["backlog"].tolist()) == ([0.5, 0.5], [0.5])
    assert (reward, list(info["action_mask"])) == (0, [0, 1, 1])
    observation, reward, _, _, info = env.step(2)
    assert (reward, info["time"], observation["jobs"][0].tolist()) == (-5, HOUR, [0.25, 1, 0.75, 0.5, 1])


def test_an_agent_that_takes_the_oldest_job_is_fcfs():
    nodes, jobs = "2 x cpu=4 gpu=2", random_jobs(30)
    env = SchedulingEnv(nodes, jobs, window=4)
    rewards = play(env, lambda observation, mask: 0)
    fcfs = sim.simulate(nodes, jobs, policy="fcfs").jobs
    assert env.simulation.result().jobs == fcfs
    assert sum(rewards) == pytest.approx(-sum(job.completion_time for job in fcfs) / HOUR)


def test_waiting_cannot_end_an_episode_early_and_weights_scale_the_reward():
    jobs = [sim.Job("long", CORE, duration=2 * HOUR), sim.Job("short", CORE, duration=HOUR)]
    env = SchedulingEnv("1 x cpu=1", jobs, weight=lambda job: HOUR / job.duration)
    assert sum(play(env, lambda observation, mask: 10)) == -(2 / 2 + 3 / 1)
    assert sum(play(env, lambda observation, mask: 1)) == -(1 / 1 + 3 / 2)


def test_a_seed_chooses_consecutive_jobs_without_their_outside_dependencies():
    jobs = [sim.Job(str(at), CORE, arrival=at, duration=1, after=(str(at - 1),) if at else ()) for at in range(50)]
    env = SchedulingEnv("1 x cpu=1", jobs, episode_jobs=3)

    def completed(seed):
        play(env, lambda observation, mask: 0, seed)
        return [int(job.name) for job in env.simulation.result().jobs if job.outcome == "completed"]

    first = completed(1)
    assert first == [first[0], first[0] + 1, first[0] + 2] == completed(1) != completed(2)


def test_bad_arguments_and_actions_are_refused():
    with pytest.raises(InputError, match="the workload has 3"):
        SchedulingEnv("1 x cpu=1", random_jobs(3), episode_jobs=4)
    env = SchedulingEnv("1 x cpu=4 gpu=4", random_jobs(3))
    env.reset()
    with pytest.raises(InputError, match="from 0 to 10"):
        env.step(-1)
