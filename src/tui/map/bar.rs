//! One address as a bar split by share, or as a single cell.

use ratatui::style::Style;

use crate::tui::prelude::*;

/// The symbols of the map, with their meaning.
pub const LEGEND: [(&str, Tone, &str); 8] = [
    ("■", Tone::Good, "held"),
    ("▪", Tone::Good, "partly held"),
    ("□", Tone::Warn, "held but idle"),
    ("·", Tone::Dim, "free"),
    ("!", Tone::Warn, "alert"),
    ("×", Tone::Bad, "out of use"),
    ("░", Tone::Dim, "unknown"),
    ("–", Tone::Dim, "kept by another"),
];

pub fn symbol(slot: &Slot) -> (&'static str, Tone) {
    let (symbol, tone, _) = LEGEND[match slot.used {
        _ if slot.is_lost() => 5,
        _ if slot.alert.is_some() => 4,
        None => 6,
        _ if slot.holder.is_some() => 7,
        _ if slot.is_idle() => 2,
        Some(0.999..) => 0,
        _ if slot.is_held() => 1,
        _ if slot.blocked.is_some() => 5,
        _ => 3,
    }];
    (symbol, tone)
}

/// The sign before the name of what is selected or highlighted.
pub fn pointer(cursor: bool, highlight: bool) -> Option<&'static str> {
    cursor.then_some("▸").or(highlight.then_some("›"))
}

/// Where each share ends in a bar of `room` cells. Every task gets a cell while there are enough,
/// and a device that is not full keeps one free.
fn ends(shares: &[f64], room: u16) -> Vec<u16> {
    let full = shares.iter().sum::<f64>() > 0.9995;
    let last = room.saturating_sub(u16::from(!full && room > 1));
    let (mut sum, mut end, mut ends) = (0.0, 0, Vec::with_capacity(shares.len()));
    for (at, share) in shares.iter().enumerate() {
        sum += share;
        let (wanted, to_come) = ((sum * f64::from(room)).round() as u16, cells(shares.len() - at - 1));
        end = wanted.min(last.saturating_sub(to_come)).max(end + 1).min(last);
        ends.push(end);
    }
    ends
}

/// `solid` bars are blocks of colour with names. Others are light, but for the parts that `highlight` covers.
pub fn draw(canvas: &mut Canvas, area: Rect, model: &ViewModel, slot: &Slot, solid: bool, highlight: Option<&Item>) {
    let theme = canvas.theme;
    if slot.tasks.is_empty() {
        let (symbol, tone) = symbol(&Slot { alert: None, ..*slot });
        canvas.fill(area, symbol, theme.style(if tone == Tone::Dim { Tone::Border } else { tone }));
        let words = format!("{} ", slot.status());
        if width(&words) <= area.width || (slot.holder.is_some() && area.width > 5) {
            canvas.text(area, tone, &words);
        }
        return;
    }
    canvas.fill(area, "·", theme.style(Tone::Border));
    let even = slot.used.unwrap_or(1.0) / slot.tasks.len() as f64;
    let share = |id| model.holder(id).filter(|_| slot.resource == crate::model::GPU).and_then(|(task, _)| task.gpus);
    let shares: Vec<f64> = slot.tasks.iter().map(|id| share(id).map_or(even, |gpus| gpus.min(1.0))).collect();
    let mut start = 0;
    for (id, end) in slot.tasks.iter().zip(ends(&shares, area.width)) {
        let part = area.part(start, end - start);
        start = end;
        let Some((task, mark)) = model.holder(id) else {
            canvas.fill(part, "■", theme.style(Tone::Dim));
            continue;
        };
        let (colour, letter) = (theme.task_colour(mark.0), mark.letter());
        let (pad, spare) = if solid { (" ", 1) } else { ("", 2) };
        let labels = [format!("{pad}{letter} {} {} ", task.id, task.name), format!("{pad}{letter} {} ", task.name)];
        let label =
            labels.into_iter().skip(usize::from(!solid)).find(|label| width(label).saturating_add(spare) <= part.width);
        let label = label.unwrap_or_else(|| format!("{}{letter}", if part.width > 2 { pad } else { "" }));
        if solid || highlight.is_some_and(|highlight| highlight.covers(task)) {
            canvas.block(part, colour, &label);
        } else {
            canvas.fill(part, "■", Style::new().fg(colour));
            canvas.put(part, &label, Style::new().fg(colour));
            canvas.tint(part.part(0, 1), Style::new().bold());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_bar_is_split_by_share() {
        assert_eq!(ends(&[0.5, 0.25], 8), [4, 6]);
        assert_eq!(ends(&[0.333_333_333; 3], 9), [3, 6, 9]);
        assert_eq!(ends(&[0.99], 8), [7]);
        assert_eq!(ends(&[0.98, 0.01, 0.01], 8), [6, 7, 8]);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn parts_stay_in_order_and_each_shows_while_there_is_room(
            shares in prop::collection::vec(0.001..0.1f64, 1..10), room in 0u16..40,
        ) {
            let ends = ends(&shares, room);
            prop_assert!(ends.is_sorted() && ends[ends.len() - 1] <= room);
            prop_assert!(usize::from(room) <= shares.len() || (ends[0] > 0 && ends.is_sorted_by(|a, b| a < b)));
        }
    }
}
