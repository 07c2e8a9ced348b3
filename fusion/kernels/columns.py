"""A whole column of readings through the sensor kernel."""

from fusion.kernels.jit import Array, call, entry


@entry
def sense_column(sensors: Array, sense: int, counts: Array, sets: Array, masses: Array) -> None:
    """Replace each row's reading, its first `counts[row]` cells, by its mass function.

    Zero masses pad a row, and a row with no reading becomes vacuous.
    """
    sensor = sensors[0]
    for row in range(len(counts)):
        sensor.count = counts[row]
        for place in range(sensor.count):
            sensor.sets[place], sensor.masses[place] = sets[row, place], masses[row, place]
        if sensor.count:
            call(sense, sensor)
        else:
            sensor.count, sensor.sets[0], sensor.masses[0] = 1, sensor.whole, 1.0
        for place in range(sets.shape[1]):
            used = place < sensor.count
            sets[row, place] = sensor.sets[place] if used else sensor.whole
            masses[row, place] = sensor.masses[place] if used else 0.0
