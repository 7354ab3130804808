//! Cells: the places where one wire of each view meets.

use std::collections::{BTreeSet, HashMap};

use wcflow_core::prelude::*;

use super::{Anode, Plane, face_of};

/// The wire indices of every cell of one face.
fn face_cells([u, v, w]: &[Plane; 3]) -> impl Iterator<Item = [usize; 3]> {
    let determinant = u.normal[0] * v.normal[1] - u.normal[1] * v.normal[0];
    u.wires.iter().enumerate().flat_map(move |(iu, wire)| {
        let [a, b] = wire.ends.map(|end| (v.coordinate(end).ceil() as usize).min(v.wires.len()));
        (a.min(b)..a.max(b)).map(move |iv| {
            // Wire-Cell takes the corner of the two wires' strips, and rounds to a strip's edge.
            let du = u.edge + iu as f64 * u.pitch;
            let dv = v.edge + iv as f64 * v.pitch;
            let z = (du * v.normal[1] - dv * u.normal[1]) / determinant;
            let y = (dv * u.normal[0] - du * v.normal[0]) / determinant;
            [iu, iv, (w.coordinate([z, y]).round_ties_even() as usize).min(w.wires.len() - 1)]
        })
    })
}

impl Anode {
    /// The number of rows of each view, and each cell's row in each, for views made of these planes.
    pub fn cells(&self, views: &[Vec<i32>; 3]) -> Result<([usize; 3], Vec<[u16; 3]>)> {
        self.cells_among(views, false)
    }

    /// Like [`Anode::cells`]. With `partial`, a cell with a wire that has no row is left out.
    pub(crate) fn cells_among(
        &self,
        views: &[Vec<i32>; 3],
        partial: bool,
    ) -> Result<([usize; 3], Vec<[u16; 3]>)> {
        let [u, v, w] = views.each_ref().map(|wpids| self.channels(wpids));
        let rows = [u?, v?, w?];
        let faces = BTreeSet::from_iter(views.iter().flatten().map(|&wpid| face_of(wpid)));
        Ok((rows.each_ref().map(Vec::len), self.cells_in_rows(&rows, faces, partial)?))
    }

    /// The cells of these faces, for views whose rows are these channels.
    pub(crate) fn cells_in_rows(
        &self,
        views: &[Vec<i32>; 3],
        faces: impl IntoIterator<Item = usize>,
        partial: bool,
    ) -> Result<Vec<[u16; 3]>> {
        let mut row_of = Vec::new();
        for channels in views {
            let height = channels.len();
            ensure!(height <= 1 << 16, "a view has {height} rows; the limit is 65536");
            row_of.push(channels.iter().copied().zip(0..=u16::MAX).collect::<HashMap<_, _>>());
        }
        let mut cells = Vec::new();
        for face in faces {
            let planes = self.faces[face].planes.first_chunk();
            let planes =
                planes.with_context(|| format!("face {face} has fewer than three planes"))?;
            let mut rows = Vec::new();
            for ((plane, row_of), view) in planes.iter().zip(&row_of).zip(crate::views::NAMES) {
                let row = |wire: &super::Wire| {
                    let row = row_of.get(&wire.channel).copied();
                    ensure!(
                        row.is_some() || partial,
                        "channel {} has a wire on face {face} but no row in {view}",
                        wire.channel
                    );
                    Ok(row)
                };
                rows.push(plane.wires.iter().map(row).collect::<Result<Vec<_>>>()?);
            }
            let in_rows = |[u, v, w]: [usize; 3]| Some([rows[0][u]?, rows[1][v]?, rows[2][w]?]);
            cells.extend(face_cells(planes).filter_map(in_rows));
        }
        Ok(cells)
    }
}
