//! One plane of parallel wires. Points are `[z, y]`.

use wcflow_core::prelude::*;

type Point = [f64; 2];

#[inline]
fn dot(a: Point, b: Point) -> f64 {
    a[0] * b[0] + a[1] * b[1]
}

/// `a + scale · b`.
fn step(a: Point, scale: f64, b: Point) -> Point {
    [a[0] + scale * b[0], a[1] + scale * b[1]]
}

/// One straight piece of a conductor.
#[derive(Clone, Copy)]
pub struct Wire {
    /// The conductor's channel.
    pub channel: i32,
    /// Its place in a wrapped conductor, from 0 at the electronics.
    pub segment: i32,
    /// Its tail and its head.
    pub ends: [Point; 2],
}

impl Wire {
    fn centre(&self) -> Point {
        [0, 1].map(|axis| (self.ends[0][axis] + self.ends[1][axis]) / 2.0)
    }

    fn span(&self) -> Point {
        step(self.ends[1], -1.0, self.ends[0])
    }

    /// Its length.
    pub fn length(&self) -> f64 {
        dot(self.span(), self.span()).sqrt()
    }
}

/// Wires in order, and the coordinate across them.
#[derive(Clone)]
pub struct Plane {
    /// The wires.
    pub wires: Vec<Wire>,
    /// The unit vector across the wires, toward higher index.
    pub normal: Point,
    /// The mean spacing.
    pub pitch: f64,
    /// The distance along `normal` of half a pitch before wire 0.
    pub edge: f64,
}

/// Sorts the wires across the plane, and points them all one way.
fn put_in_order(wires: &mut [Wire]) {
    let along_z = wires[0].span()[0].abs() > 0.9999 * wires[0].length();
    let axis = usize::from(along_z);
    let centres = || wires.iter().map(Wire::centre);
    let by_axis = |a: &Point, b: &Point| a[axis].total_cmp(&b[axis]);
    let lowest = centres().min_by(by_axis);
    let highest = centres().max_by(by_axis);
    let line = step(highest.unwrap_or_default(), -1.0, lowest.unwrap_or_default());
    wires.sort_by(|a, b| dot(a.centre(), line).total_cmp(&dot(b.centre(), line)));
    for wire in wires {
        if if along_z { wire.span()[0] > 0.0 } else { wire.span()[1] < 0.0 } {
            wire.ends.reverse();
        }
    }
}

impl Plane {
    /// Applies Wire-Cell's corrections up to the numbered one: 2 order, 3 direction, 4 pitch.
    pub fn new(mut wires: Vec<Wire>, correction: u32) -> Result<Self> {
        let count = wires.len();
        ensure!(count >= 2, "a plane has {count} wires; expected at least 2");
        if correction >= 2 {
            put_in_order(&mut wires);
        }
        let sum = wires.iter().fold([0.0; 2], |sum, wire| step(sum, 1.0, wire.span()));
        let along = sum.map(|x| x / dot(sum, sum).sqrt());
        let across = [along[1], -along[0]];
        let spacing = dot(step(wires[count - 1].centre(), -1.0, wires[0].centre()), across)
            / (count - 1) as f64;
        let pitch = spacing.abs();
        let normal = across.map(|x| x * spacing.signum());
        ensure!(pitch > 0.0 && pitch.is_finite(), "a plane's wires have no spacing");

        let middle = dot(wires[count / 2].centre(), normal);
        for (index, wire) in wires.iter_mut().enumerate().filter(|_| correction >= 3) {
            let wanted = middle + (index as f64 - (count / 2) as f64) * pitch;
            let slide = if correction >= 4 { wanted - dot(wire.centre(), normal) } else { 0.0 };
            let centre = step(wire.centre(), slide, normal);
            let length = wire.length();
            wire.ends = [-0.5, 0.5].map(|half| step(centre, half * length, along));
        }
        let edge = dot(wires[0].centre(), normal) - pitch / 2.0;
        Ok(Self { wires, normal, pitch, edge })
    }

    /// The coordinate across the plane, in pitches: wire `k` lies at `k + 0.5`.
    #[inline]
    pub fn coordinate(&self, point: Point) -> f64 {
        (dot(point, self.normal) - self.edge) / self.pitch
    }

    /// The channels that are read out at this plane, in wire order.
    pub fn channels(&self) -> impl Iterator<Item = i32> {
        self.wires.iter().filter(|wire| wire.segment == 0).map(|wire| wire.channel)
    }
}
