//! Looks into VP9's packets: their frames, and the start of each frame's uncompressed header.

use super::nal::fixed;
use super::scanner::{Contents, Role};

const FRAME_MARKER: u32 = 2;
const SYNC_CODE: u32 = 0x49_8342;
const RGB: u32 = 7;
pub const SLOTS: usize = 8;

/// Follows one stream.
#[derive(Clone, Default)]
pub struct Scanner {
    format: Option<Format>,
}

/// A keyframe's profile, depth, colour space, range and subsampling, and size.
type Format = [u32; 5];

struct FrameHeader {
    is_shown: bool,
    /// Only a keyframe has one.
    format: Option<Format>,
    slots: SlotUse,
}

/// What a frame does with the decoder's slots of reference frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotUse {
    /// It is decoded, and goes into the slots whose bits are set.
    Refreshes(u8),
    /// It only shows the frame in this slot.
    Shows(usize),
}

/// For each frame of a packet.
pub fn slot_uses(packet: &[u8]) -> Option<Vec<SlotUse>> {
    frames(packet)?.into_iter().map(|frame| Some(read_header(frame)?.slots)).collect()
}

impl Scanner {
    pub fn scan(&mut self, packet: &[u8]) -> Contents {
        let mut contents = Contents { units: packet.to_vec(), ..Contents::default() };
        let headers = frames(packet).and_then(|frames| frames.into_iter().map(read_header).collect::<Option<Vec<_>>>());
        let Some(headers) = headers else {
            contents.is_broken = !packet.is_empty();
            return contents;
        };
        for format in headers.iter().filter_map(|header| header.format) {
            contents.changes_format |= self.format.replace(format) != Some(format);
        }
        if headers.iter().filter(|header| header.is_shown).count() == 1 {
            let is_keyframe = headers[0].is_shown && headers[0].format.is_some();
            contents.picture = Some(if is_keyframe { Role::Idr } else { Role::Dependent });
        }
        contents
    }
}

/// The frames of a superframe, whose index is at its end, or else the one frame (VP9, annex B).
fn frames(packet: &[u8]) -> Option<Vec<&[u8]>> {
    let marker = *packet.last()?;
    let size_bytes = usize::from(marker >> 3 & 3) + 1;
    let count = usize::from(marker & 7) + 1;
    let index_start = packet.len().checked_sub(2 + size_bytes * count);
    let Some(index_start) = index_start.filter(|&start| marker >> 5 == 0b110 && packet[start] == marker) else {
        return Some(vec![packet]);
    };
    let (mut rest, index) = packet.split_at(index_start);
    let sizes = index[1..].chunks(size_bytes).take(count);
    let sizes = sizes.map(|bytes| bytes.iter().rfold(0, |size, &byte| size << 8 | usize::from(byte)));
    sizes.map(|size| rest.split_off(..size)).collect()
}

/// VP9, 6.2.
fn read_header(frame: &[u8]) -> Option<FrameHeader> {
    let mut bits = super::bits_of(frame.iter().copied());
    let mut read = |count| fixed(&mut bits, count);
    read(2).filter(|&frame_marker| frame_marker == FRAME_MARKER)?;
    let profile = read(1)? | read(1)? << 1;
    let _reserved_zero = read(usize::from(profile == 3))?;
    let show_existing_frame = read(1)? == 1;
    if show_existing_frame {
        return Some(FrameHeader { is_shown: true, format: None, slots: SlotUse::Shows(read(3)? as usize) });
    }
    let is_keyframe = read(1)? == 0;
    let is_shown = read(1)? == 1;
    let is_error_resilient = read(1)? == 1;
    let is_intra_only = read(usize::from(!is_keyframe && !is_shown))? == 1;
    let _reset_frame_context = read(if is_keyframe || is_error_resilient { 0 } else { 2 })?;
    if is_keyframe || is_intra_only {
        read(24).filter(|&code| code == SYNC_CODE)?;
    }
    let mut colour = [0; 3];
    if is_keyframe || (is_intra_only && profile > 0) {
        let ten_or_twelve_bit = read(usize::from(profile >= 2))?;
        let color_space = read(3)?;
        let states_subsampling = profile % 2 == 1;
        let range_and_subsampling = read(match color_space {
            RGB => usize::from(states_subsampling),
            _ if states_subsampling => 4,
            _ => 1,
        })?;
        colour = [ten_or_twelve_bit, color_space, range_and_subsampling];
    }
    if !is_keyframe {
        return Some(FrameHeader { is_shown, format: None, slots: SlotUse::Refreshes(read(SLOTS)? as u8) });
    }
    let frame_size = read(32)?;
    let format = Some([profile, colour[0], colour[1], colour[2], frame_size]);
    Some(FrameHeader { is_shown, format, slots: SlotUse::Refreshes(u8::MAX) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYFRAME: [u8; 9] = [0x82, 0x49, 0x83, 0x42, 0x00, 0x05, 0xf0, 0x03, 0xf0];
    const HIDDEN: u8 = 0x84;
    const SHOWN: u8 = 0x86;

    #[test]
    fn a_packet_has_a_picture_if_it_shows_one_frame() {
        let mut scanner = Scanner::default();
        let mut scan = |packet: &[u8]| {
            let contents = scanner.scan(packet);
            (contents.picture, contents.changes_format, contents.is_broken)
        };
        assert_eq!(scan(&KEYFRAME), (Some(Role::Idr), true, false));
        assert_eq!(scan(&KEYFRAME), (Some(Role::Idr), false, false));
        assert_eq!(scan(&[&KEYFRAME[..8], &[0xe0]].concat()), (Some(Role::Idr), true, false));
        assert_eq!(scan(&[HIDDEN, 0, 0, SHOWN, 0, 0, 0xc1, 3, 3, 0xc1]), (Some(Role::Dependent), false, false));
        assert_eq!(scan(&[SHOWN, 0, 0, SHOWN, 0, 0, 0xc1, 3, 3, 0xc1]), (None, false, false));
        assert_eq!(scan(&[HIDDEN, 0, 0]), (None, false, false));
        assert_eq!(scan(&[HIDDEN, 0, 0, SHOWN, 0, 0, 0xc1, 3, 4, 0xc1]), (None, false, true));
        assert_eq!(scan(&KEYFRAME[..6]), (None, false, true));
    }

    #[test]
    fn each_frame_tells_which_slots_it_uses() {
        use SlotUse::*;
        assert_eq!(slot_uses(&KEYFRAME).unwrap(), [Refreshes(0xff)]);
        assert_eq!(slot_uses(&[0x8d]).unwrap(), [Shows(5)]);
        let superframe = [HIDDEN, 0x00, 0x80, SHOWN, 0x00, 0x40, 0xc1, 3, 3, 0xc1];
        assert_eq!(slot_uses(&superframe).unwrap(), [Refreshes(4), Refreshes(1)]);
    }
}
