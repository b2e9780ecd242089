//! Aligned plain text, in which no cell can act on a terminal or break a row.

use unicode_width::UnicodeWidthStr;

use crate::model::text::printable;

/// A longer cell pushes the rest of its own row aside, and leaves the other rows as they are.
const WIDEST: usize = 48;

/// Rows under a header, each ending in a newline. A column that is empty in every row is left out,
/// so no rows give no text.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let mut widths = [None; N];
    for row in &rows {
        for (column, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let width = Some(printable(cell).width()).filter(|&width| width <= WIDEST);
            widths[column] = widths[column].max(width).max(Some(header[column].width()));
        }
    }
    let header = (!rows.is_empty() && header != [""; N]).then(|| header.map(String::from));
    let mut text = String::new();
    for row in header.iter().chain(&rows) {
        let mut gap = 0;
        for (cell, width) in row.iter().zip(widths) {
            let (cell, Some(width)) = (printable(cell), width) else { continue };
            if !cell.is_empty() {
                text.extend(std::iter::repeat_n(' ', std::mem::take(&mut gap)));
                text += &cell;
            }
            gap += width.saturating_sub(cell.width()) + 2;
        }
        text.push('\n');
    }
    text
}

/// Lines of text, made as safe as a table's cells.
pub(super) fn lines(lines: impl IntoIterator<Item = String>) -> String {
    table([""], lines.into_iter().map(|line| [line]))
}

/// `body` under a title, or nothing if it is empty.
pub(super) fn titled(title: &str, body: String) -> String {
    let indented: String = body.lines().flat_map(|line| ["  ", line, "\n"]).collect();
    if body.is_empty() { body } else { format!("{title}\n{indented}") }
}

/// The parts that aren't empty, with a blank line between them.
pub(super) fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn columns_line_up_by_screen_width_and_empty_ones_are_left_out() {
        let rows = [["訓練", "", "1"], ["a", "", "2"], ["b", "", ""]].map(|row| row.map(String::from));
        assert_eq!(table(["ID", "GONE", "N"], rows), "ID    N\n訓練  1\na     2\nb\n");
        assert_eq!(table(["ID"], []), "");
    }

    #[test]
    fn one_long_cell_does_not_widen_the_other_rows() {
        let rows = [["x".repeat(5000), "1".into()], ["a".into(), "2".into()]];
        assert!(table(["ID", "N"], rows).ends_with("x  1\na   2\n"));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn any_cells_make_one_plain_line_for_each_row(rows in prop::collection::vec(["(?s).{0,9}", "[\\x00-\\x9f]{0,9}"], 1..6)) {
            let (count, text) = (rows.len(), table(["A", "B"], rows));
            prop_assert_eq!(text.matches('\n').count(), count + 1);
            prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
        }
    }
}
