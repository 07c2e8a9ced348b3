"""Random raw values for each kind of sensor model, in all the documented spellings."""

from itertools import pairwise

WITHDRAWALS = [None, "", "unavailable", "Unknown ", "nan"]
BAD = ["purple", "inf", [], [[0.5]], {"purple": 0.5}]
"""No model reads these."""
SYNONYMS = {"on": [True, "yes", 1, "1.0"], "off": [False, "NO", 0, 0.0], "2": [2, 2.0]}


def respell(rng, text):
    return rng.choice([text, text, text.upper(), f" {text} "])


def random_state(rng, states):
    state = rng.choice(states)
    return rng.choice([respell(rng, state), rng.choice(SYNONYMS.get(state, [state]))])


def random_number(rng, landmarks, spread):
    """Mostly near a landmark, such as an edge or a mean. Some are on it, and a few far out."""
    if rng.random() < 0.05:
        return rng.choice([1e6, -1e6])
    offset = rng.choice([0, rng.gauss(0, spread), rng.gauss(0, spread)])
    number = round(rng.choice(landmarks) + offset, rng.choice([None, 1, 2]))
    return rng.choice([number, number, str(number)])


def random_label(rng, labels):
    label = respell(rng, rng.choice(labels))
    percent = rng.choice([rng.randint(1, 99), rng.randint(50, 99), 80, 80, 100, 0, 150])
    share = percent / 100
    return rng.choice(
        [
            label,
            label,
            f"{label}, {share}",
            f"{label} {percent}%",
            [label, share],
            {"label": label, rng.choice(["confidence", "score"]): share},
        ]
    )


def random_probabilities(rng, names):
    """Most sum to 100%. A sum of 70% is allowed, and one of 130% is not."""
    total = rng.choice([100, 100, 100, 100, 70, 130])
    cuts = [0, *sorted(rng.randint(0, total) for _ in names[1:]), total]
    shares = [min(1, (high - low) / 100) for low, high in pairwise(cuts)]
    by_name = list(zip(names, shares, strict=True))
    some = dict(rng.sample(by_name, rng.randint(1, len(names))))
    return rng.choice([shares, shares, str(shares), " ".join(map(str, shares)), some])


def random_value(rng, model, names):
    if rng.random() < 0.25:
        return rng.choice(WITHDRAWALS + BAD)
    if isinstance(model, str):
        model = {"kind": model}
    match model["kind"]:
        case "states":
            return random_state(rng, list(model["states"]))
        case "confusion":
            return random_state(rng, [state for row in model["matrix"].values() for state in row])
        case "bins":
            return random_number(rng, model["edges"], 1)
        case "sigmoid":
            return random_number(rng, [model["threshold"]], 2 * model["scale"])
        case "gaussian":
            return random_number(rng, list(model["mean"].values()), 2)
        case "scores" if "states" in model:
            return random_state(rng, model["states"])
        case "scores":
            return random_number(rng, model["reading"]["at"], 1)
        case "label":
            return random_label(rng, [*names, *model.get("labels", {})])
        case "probabilities":
            return random_probabilities(rng, names)
    raise AssertionError(f"no random values for the kind {model['kind']}")
