//! Deals a table out to threads by its columns.

/// For each run of `width` columns, its part of every row of `row_len` values. Past the last
/// column it gives empty lists without end, so zip it with what it serves.
#[doc(hidden)]
pub fn column_bands<T>(
    values: &mut [T],
    row_len: usize,
    width: usize,
) -> impl Iterator<Item = Vec<&mut [T]>> {
    let mut rows: Vec<_> = values.chunks_mut(row_len).map(|row| row.chunks_mut(width)).collect();
    std::iter::repeat_with(move || rows.iter_mut().filter_map(Iterator::next).collect())
}
