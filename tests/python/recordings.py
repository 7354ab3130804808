"""One scan of plane or focused waves, in each format, and its images by the manual's formula."""

from dataclasses import dataclass, field

import h5py
import numpy as np
import scipy.io
import scipy.signal

FS = 20e6
FC = 5e6
SPEED = 1540.0
PITCH = 3e-4
T0 = 2e-6
# Where a focused beam converges.
DEPTH = 6e-3
GRID = {"x": [-0.001, 0.001, 19], "z": [0.004, 0.009, 23]}


@dataclass
class Scan:
    """int16 noise as (frames, transmits, channels, samples), from a linear probe."""

    frames: int = 6
    angles: tuple = (-0.1, 0.0, 0.15)
    channels: int = 12
    focused: bool = False
    data: np.ndarray = field(init=False)

    def __post_init__(self):
        shape = (self.frames, len(self.angles), self.channels, 260)
        self.data = np.random.default_rng(1).integers(-999, 999, shape, np.int16)
        self.elements = np.outer(np.arange(self.channels) - (self.channels - 1) / 2, [PITCH, 0, 0])
        angles = np.array(self.angles)
        self.directions = np.stack([np.sin(angles), 0 * angles, np.cos(angles)], -1)
        paths = self.directions @ self.elements.T
        if self.focused:
            paths = -np.linalg.norm(DEPTH * self.directions[:, None] - self.elements, axis=-1)
        self.delays = (paths - paths.min(1, keepdims=True)) / SPEED

    def baseband(self, bandwidth=None):
        cutoff = bandwidth / 100 * FC / FS if bandwidth else 0.5
        mixed = self.data * np.exp(-2j * np.pi * FC * (T0 + np.arange(self.data.shape[-1]) / FS))
        sections = scipy.signal.butter(5, cutoff, output="sos")
        return 2 * scipy.signal.sosfiltfilt(sections, mixed, padlen=18)

    def iq(self, by_wave=False, f_number=0, taper=0, beams=1, delay=0, bandwidth=None, step=1):
        z, x = np.meshgrid(*(np.linspace(*GRID[axis]) for axis in "zx"), indexing="ij")
        pixels = np.stack([x, 0 * x, z], -1)
        away = pixels[:, :, None] - self.elements
        back = np.linalg.norm(away, axis=-1) / SPEED
        reach = 2 * f_number * abs(away[..., 0]) / away[..., 2]
        weights = (
            (reach < 1) * (1 + np.cos(np.pi * np.clip((reach - 1) / (taper or 1e-9) + 1, 0, 1))) / 2
        )
        off_axis = np.linalg.norm(np.cross(pixels[:, :, None], self.directions), axis=-1)
        ranks = off_axis.argsort(-1, kind="stable").argsort(-1)
        signal = self.baseband(bandwidth)[..., ::step]
        iq = 0
        for index, direction in enumerate(self.directions):
            arrivals = self.delays[index] + back
            is_behind = self.focused & (pixels @ direction >= DEPTH)
            there = np.where(is_behind, arrivals.max(-1), arrivals.min(-1))
            time = (pixels @ direction / SPEED if by_wave else there)[..., None] + back + delay
            at = (time - T0) * FS / step
            gain = (
                weights * np.exp(2j * np.pi * FC * time) * (at >= 0) * (at < signal.shape[-1] - 1)
            )
            gain = gain * (ranks[..., index, None] < beams) if self.focused else gain
            early = np.clip(at.astype(int), 0, signal.shape[-1] - 2)
            pair = [signal[:, index, np.arange(self.channels), early + n] for n in (0, 1)]
            iq = iq + ((pair[0] + (pair[1] - pair[0]) * (at - early)) * gain).sum(-1)
        return iq


def write_tree(group, tree):
    for name, value in tree.items():
        if isinstance(value, dict):
            write_tree(group.create_group(name), value)
        else:
            group[name] = value


def uff_tree(scan):
    def wave(angle):
        return {"wavefront": 0, "source": {"distance": np.inf, "azimuth": angle, "elevation": 0}}

    iq = scan.baseband().astype("c8")
    return {
        "data": {"real": iq.real, "imag": iq.imag},
        "sampling_frequency": FS,
        "initial_time": T0,
        "sound_speed": SPEED,
        "modulation_frequency": FC,
        "PRF": 3000,
        "probe": {"geometry": np.pad(scan.elements.T, [(0, 4), (0, 0)])},
        "sequence": {f"sequence_{9 + n}": wave(angle) for n, angle in enumerate(scan.angles)},
    }


def write_uff(path, tree, names=("scan",)):
    with h5py.File(path, "w") as file:
        for name in names:
            write_tree(file, {name: tree})
            file[name].attrs["class"] = np.bytes_("uff.channel_data")


def picmus_tree(scan):
    iq = scan.baseband()[0].astype("c8")
    return {
        "data": {"real": iq.real, "imag": iq.imag},
        "angles": scan.angles,
        "probe_geometry": scan.elements.T,
        "sampling_frequency": FS,
        "initial_time": T0,
        "sound_speed": SPEED,
        "modulation_frequency": FC,
    }


def write_picmus(path, tree):
    with h5py.File(path, "w") as file:
        write_tree(file, {"US/US_DATASET0000": tree})


def zea_tree(scan):
    count = len(scan.angles)
    settings = {
        "probe_geometry": scan.elements,
        "sampling_frequency": FS,
        "center_frequency": FC,
        "sound_speed": SPEED,
        "initial_times": np.full(count, T0),
        "t0_delays": scan.delays,
        "tx_apodizations": np.ones_like(scan.delays),
        "focus_distances": np.full(count, DEPTH if scan.focused else np.inf),
        "polar_angles": scan.angles,
        "time_to_next_transmit": np.full((scan.frames, count), 1 / 3000),
        "waveforms_two_way": np.tile([2.0, -1.0], (count, 1)),
    }
    return {"data": {"raw_data": scan.data.swapaxes(2, 3)[..., None]}, "scan": settings}


def write_zea(path, tree):
    with h5py.File(path, "w") as file:
        write_tree(file, {"tracks/track_0": tree})


# In the next two, a list of dicts is a struct array and a tuple a cell. Shapes are MATLAB's.
def must_tree(scan):
    param = {"fs": FS, "fc": FC, "pitch": PITCH, "t0": T0, "TXdelay": scan.delays, "PRF": 3000}
    return {
        "RF": scan.data.T,
        "param": param | {"radius": np.inf, "note": "é", "c": np.zeros((0, 0))},
    }


def verasonics_tree(scan):
    """Two frames in each buffer frame, in a ring that has wrapped, with the columns reversed."""
    count, channels, samples = scan.data.shape[1:]
    slots = scan.data.reshape(-1, 2 * count, channels, samples)[:, :, ::-1]
    buffer = np.roll(slots, 1, axis=0).transpose(1, 3, 2, 0).reshape(-1, channels, len(slots))

    def tx(index):
        own = {"Delay": scan.delays[index] * FC, "Apod": np.ones(channels), "waveform": 1}
        focus = DEPTH * FC / SPEED if scan.focused else 0
        return own | {"focus": focus, "Steer": np.array([scan.angles[index], 0])}

    def receive(index):
        rows = {"startSample": index * samples + 1, "endSample": (index + 1) * samples}
        rates = {"decimSampleRate": FS / 1e6, "demodFrequency": FC / 1e6, "sampleMode": "NS200BW"}
        return rows | rates | {"bufnum": 1, "framenum": 1, "mode": 0, "startDepth": T0 * FC / 2}

    events = [{"tx": n % count + 1, "rcv": n + 1} for n in range(2 * count)]
    trans = {"frequency": FC / 1e6, "units": "mm", "ElementPos": 1e3 * scan.elements}
    return {
        "RcvData": (buffer,),
        "Trans": trans | {"Connector": np.arange(channels, 0, -1)},
        "Resource": {"Parameters": {"speedOfSound": SPEED}, "RcvBuffer": {"lastFrame": 1}},
        "TW": {"peak": 0},
        "TX": [tx(index) for index in range(count)],
        "Receive": [receive(index) for index in range(2 * count)],
        "Event": [*events, {"tx": 0, "rcv": 0}],
    }


def write_mat5(path, tree, packed=True):
    def plain(value):
        if isinstance(value, list):
            return np.array(
                [tuple(own.values()) for own in value], [(key, object) for key in value[0]]
            )
        if isinstance(value, tuple):
            cells = np.empty(len(value), object)
            cells[0] = value[0]
            return cells
        return value

    scipy.io.savemat(path, {key: plain(own) for key, own in tree.items()}, do_compression=packed)


def write_mat73(path, tree):
    def references(values):
        referred = file.require_group("#refs#")
        refs = [store(referred, str(len(referred)), value).ref for value in values]
        return np.array(refs, h5py.ref_dtype)[:, None]

    def store(group, name, value):
        if isinstance(value, dict):
            own, kind = group.create_group(name), "struct"
            for key, inner in value.items():
                store(own, key, inner)
        elif isinstance(value, list):
            own, kind = group.create_group(name), "struct"
            for key in value[0]:
                own[key] = references([element[key] for element in value])
        elif isinstance(value, tuple):
            own, kind = group.create_dataset(name, data=references(value)), "cell"
        elif isinstance(value, str):
            units = np.frombuffer(value.encode("utf-16-le"), "u2")
            own, kind = group.create_dataset(name, data=units[:, None]), "char"
        elif np.size(value) == 0:
            own, kind = group.create_dataset(name, data=np.shape(value)), "double"
            own.attrs["MATLAB_empty"] = np.uint8(1)
        else:
            array = np.atleast_2d(value).T
            kind = "int16" if array.dtype == "i2" else "double"
            packing = "gzip" if array.size > 999 else None
            own = group.create_dataset(name, data=array.astype(kind), compression=packing)
        own.attrs["MATLAB_class"] = np.bytes_(kind)
        return own

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in tree.items():
            store(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


FORMATS = {
    "uff": (uff_tree, write_uff),
    "picmus": (picmus_tree, write_picmus),
    "zea": (zea_tree, write_zea),
    "must-5": (must_tree, write_mat5),
    "must-6": (must_tree, lambda path, tree: write_mat5(path, tree, packed=False)),
    "must-7.3": (must_tree, write_mat73),
    "verasonics-5": (verasonics_tree, write_mat5),
    "verasonics-7.3": (verasonics_tree, write_mat73),
}


def write(kind, path, scan, change=lambda tree: None):
    make, save = FORMATS[kind]
    tree = make(scan)
    change(tree)
    save(path, tree)
    return str(path)
