//! Finds the tetrahedron of a curved grid that holds a point, through a tree of bounding boxes.

use std::array::from_fn;

type Point = [f64; 3];

/// Corners by their steps: bit 2 is along the last grid axis, and bit 0 along the first.
const SOLID: [[usize; 4]; 5] = [
    [0b000, 0b100, 0b010, 0b001],
    [0b100, 0b110, 0b010, 0b111],
    [0b100, 0b010, 0b001, 0b111],
    [0b010, 0b001, 0b011, 0b111],
    [0b100, 0b001, 0b101, 0b111],
];
/// What lies between the two ways in which neighbours cut a face that is not flat.
const SLIVERS: [[usize; 4]; 3] =
    [[0b001, 0b011, 0b101, 0b111], [0b100, 0b110, 0b101, 0b111], [0b010, 0b110, 0b011, 0b111]];
/// How far below 0 a barycentric coordinate may be.
const TOLERANCE: f64 = 1e-5;

/// The vertices of a tetrahedron, and a point's barycentric coordinates in it.
pub type Found = ([usize; 4], [f64; 4]);

/// The least and the greatest corner.
type Bounds = [Point; 2];

fn enclose(boxes: impl Iterator<Item = Bounds>) -> Bounds {
    boxes.fold([[f64::INFINITY; 3], [f64::NEG_INFINITY; 3]], |[low, high], [a, b]| {
        [from_fn(|i| low[i].min(a[i])), from_fn(|i| high[i].max(b[i]))]
    })
}

fn barycentric(corners: [Point; 4], point: Point) -> Option<[f64; 4]> {
    let [a, b, c, q] =
        [corners[1], corners[2], corners[3], point].map(|p| from_fn(|i| p[i] - corners[0][i]));
    let dot = |a: Point, b: Point| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
    let cross = |a: Point, b: Point| {
        [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
    };
    let volume = dot(a, cross(b, c));
    // Relative to the edges, so that the unit of length does not matter.
    let solid = volume * volume > 1e-22 * dot(a, a) * dot(b, b) * dot(c, c);
    let [u, v, w] = [cross(b, c), cross(c, a), cross(a, b)].map(|normal| dot(q, normal) / volume);
    Some([1.0 - u - v - w, u, v, w]).filter(|all| solid && all.iter().all(|&x| x >= -TOLERANCE))
}

fn flat(index: [usize; 3], shape: [usize; 3]) -> usize {
    (index[0] * shape[1] + index[1]) * shape[2] + index[2]
}

/// The up to eight boxes of the finer level that one box holds.
fn children(index: [usize; 3], shape: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    let all = (0..8).map(move |bits| from_fn(|i| 2 * index[i] + (bits >> i & 1)));
    all.filter(move |child: &[usize; 3]| (0..3).all(|i| child[i] < shape[i]))
}

pub struct Mesh<'a> {
    vertices: &'a [Point],
    shape: [usize; 3],
    /// The shape and the boxes of each level: first the cells, last one box round all.
    levels: Vec<([usize; 3], Vec<Bounds>)>,
}

impl<'a> Mesh<'a> {
    /// Indexes a grid with at least two vertices on each axis.
    pub fn new(vertices: &'a [Point], shape: [usize; 3]) -> Self {
        let every =
            |[a, b, c]: [usize; 3]| (0..a * b * c).map(move |i| [i / (b * c), i / c % b, i % c]);
        let mut mesh = Self { vertices, shape, levels: Vec::new() };
        let mut counts = shape.map(|n| n - 1);
        let cell = |cell| {
            let [low, high] =
                enclose((0..8).map(|corner| [vertices[mesh.vertex(cell, corner)]; 2]));
            let margin = |i: usize| 4.0 * TOLERANCE * (high[i] - low[i]);
            [from_fn(|i| low[i] - margin(i)), from_fn(|i| high[i] + margin(i))]
        };
        let mut boxes: Vec<Bounds> = every(counts).map(cell).collect();
        while counts != [1; 3] {
            let fewer = counts.map(|n| n.div_ceil(2));
            let parent =
                |index| enclose(children(index, counts).map(|child| boxes[flat(child, counts)]));
            let parents = every(fewer).map(parent).collect();
            mesh.levels.push((counts, boxes));
            counts = fewer;
            boxes = parents;
        }
        mesh.levels.push((counts, boxes));
        mesh
    }

    fn vertex(&self, cell: [usize; 3], corner: usize) -> usize {
        flat(from_fn(|i| cell[i] + (corner >> i & 1)), self.shape)
    }

    fn search(
        &self,
        level: usize,
        index: [usize; 3],
        point: Point,
        cuts: &[[usize; 4]],
    ) -> Option<Found> {
        let (shape, boxes) = &self.levels[level];
        let [low, high] = boxes[flat(index, *shape)];
        if !(0..3).all(|i| low[i] <= point[i] && point[i] <= high[i]) {
            return None;
        }
        if level > 0 {
            return children(index, self.levels[level - 1].0)
                .find_map(|child| self.search(level - 1, child, point, cuts));
        }
        cuts.iter().find_map(|cut| {
            let vertices = cut.map(|corner| self.vertex(index, corner));
            Some((vertices, barycentric(vertices.map(|v| self.vertices[v]), point)?))
        })
    }

    pub fn locate(&self, point: Point) -> Option<Found> {
        let among = |cuts| self.search(self.levels.len() - 1, [0; 3], point, cuts);
        among(&SOLID).or_else(|| among(&SLIVERS))
    }
}
