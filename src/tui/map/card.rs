//! One address as a card: its holders, a graph of its last minutes, and its readings.

use ratatui::layout::Rect;

use super::bar;
use crate::model::text::brief;
use crate::tui::board::{Board, Slot};
use crate::tui::look::canvas::{Canvas, Parts, spans_width};
use crate::tui::look::theme::Tone;
use crate::tui::look::words::{alert_tone, bytes, decimal, width};

/// `lit` says that the selection of another pane holds it.
pub fn draw(canvas: &mut Canvas, area: Rect, board: &Board, slot: &Slot, cursor: bool, lit: bool) {
    let theme = canvas.theme;
    let trouble = (slot.is_lost().then_some(Tone::Bad)).or(slot.alert.map(alert_tone));
    let inside =
        canvas.frame(area, if cursor || lit { Tone::Accent } else { trouble.unwrap_or(Tone::Border) }).padded();
    let top = area.row(0).padded();
    let title = format!(
        "{}{} ",
        if cursor {
            "▸"
        } else if lit {
            "›"
        } else {
            " "
        },
        slot.title()
    );
    let used = canvas.put(top, &title, theme.style(if cursor || lit { Tone::Accent } else { Tone::Strong }).bold());
    let model = slot.device.and_then(|device| device.model.as_deref());
    if let Some(model) = model.filter(|_| top.width > used + 8) {
        canvas
            .right(top.after(used + 1), &[theme.say(Tone::Dim, format!(" {} ", model.trim_start_matches("NVIDIA ")))]);
    }
    bar::draw(canvas, inside.row(0), board, slot, true, None);

    let measured = slot.busy().is_some();
    let tone = if !measured {
        Tone::Accent
    } else if slot.is_wasted() {
        Tone::Warn
    } else {
        Tone::Good
    };
    let series = board.history.of(slot).map(|sample| if measured { sample.busy } else { sample.held });
    canvas.graph(inside.band(1, inside.height.saturating_sub(2)), series, theme.style(tone));
    readings(canvas, inside.row(inside.height.saturating_sub(1)), slot, tone);

    let bottom = area.row(area.height.saturating_sub(1)).padded();
    let idle = slot.idle_since.map(|since| board.now.since(since)).filter(|idle| idle.as_secs() >= 10);
    let error = slot.device.and_then(|device| device.lost.as_deref()).or(slot.blocked).map(String::from);
    let warning =
        error.or(idle.map(|idle| format!("idle {}", brief(idle)))).or(slot.alert.map(|kind| kind.name().into()));
    let used = warning.map_or(0, |words| canvas.text(bottom, trouble.unwrap_or(Tone::Warn), &format!(" ! {words} ")));
    let heat = slot.device.map_or([None, None], |device| {
        [device.temperature.map(|degrees| format!(" {degrees}°C")), device.power.map(|watts| format!(" {watts}W"))]
    });
    let heat: String = heat.into_iter().flatten().collect();
    if !heat.is_empty() && used + width(&heat) < bottom.width {
        canvas.right(bottom, &[theme.say(Tone::Dim, heat + " ")]);
    }
}

fn readings(canvas: &mut Canvas, line: Rect, slot: &Slot, tone: Tone) {
    let theme = canvas.theme;
    let Some(busy) = slot.busy() else {
        let held = slot.used.map_or("?".into(), decimal);
        let used = canvas.line(line, &[theme.say(Tone::Strong, held), theme.say(Tone::Dim, " held ")]);
        canvas.right(line.after(used), &[theme.say(Tone::Dim, "busy ?")]);
        return;
    };
    let percent = theme.say(if slot.is_held() || busy > 0 { tone } else { Tone::Dim }, format!("{busy}%"));
    canvas.line(line, &[ratatui::style::Stylize::bold(percent), theme.say(Tone::Dim, " busy")]);
    let known = |size: Option<u64>| size.map_or("?".into(), bytes);
    let total = known(slot.device.and_then(|device| device.memory_total));
    let memory =
        [theme.say(Tone::Text, format!("{:>5}", known(slot.memory()))), theme.say(Tone::Dim, format!("/{total}"))];
    let rest = line.after(10);
    canvas.right(rest, &memory);
    let meter = rest.part(0, rest.width.saturating_sub(spans_width(&memory)));
    if let Some(fraction) = slot.memory_fraction().filter(|_| meter.width >= 8) {
        let used = canvas.text(meter, Tone::Dim, " mem ");
        canvas.meter(meter.after(used), fraction, Tone::Accent);
    }
}
