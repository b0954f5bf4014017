//! Sending large values to one peer as records that name their slots.

use std::collections::VecDeque;
use std::sync::Arc;

use fanwire_sys::lending::{LENT_FROM, Lender, SlotDemand};
use fanwire_sys::shared::{self, Corrupt, Region, Ring, SlotWriter, View};
use socket2::Socket;

use super::WITH_SLOT;

/// A peer is sent no more slots while it has left this many bytes and values in them unread. That is what
/// Linux's buffers hold at most for a peer on TCP, so a peer on this host overflows no sooner.
const MAX_UNREAD_BYTES: usize = 36 << 20;
const MAX_UNREAD: usize = 3;
/// While the socket is short of slots, a peer that has left this many unread gets copies.
const MAX_UNREAD_OF_SCARCE: usize = 16;

#[derive(Debug)]
pub(super) struct OutgoingSlots {
    writer: SlotWriter,
    lender: Arc<Lender>,
    _demand: SlotDemand,
    /// For each record that the peer has yet to read, its end in the ring and the bytes that it stands for.
    unread: VecDeque<(u64, usize)>,
    unread_bytes: usize,
}

/// What has come of offering a piece of the stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Offer {
    Sent,
    /// It has to wait until the peer has read more.
    NoRoom,
    /// It has to be copied into the ring.
    Declined,
}

impl OutgoingSlots {
    pub(super) fn new(writer: SlotWriter, lender: &Arc<Lender>) -> Self {
        let (lender, _demand) = (Arc::clone(lender), lender.demand_slots());
        Self { writer, lender, _demand, unread: VecDeque::new(), unread_bytes: 0 }
    }

    /// Sends `piece` as a record, if it is the start of a slot. A stream that `keeps_fresh` holds only one.
    pub(super) fn offer(
        &mut self,
        piece: &[u8],
        keeps_fresh: bool,
        ring: &mut Ring<Region, View>,
        socket: &Socket,
    ) -> Result<Offer, Corrupt> {
        let frozen = (piece.len() >= LENT_FROM).then(|| self.lender.find(piece)).flatten();
        let Some(slot) = frozen.as_ref().and_then(|frozen| frozen.slot()) else {
            return Ok(Offer::Declined);
        };
        if !self.has_room(keeps_fresh, ring)? {
            return Ok(Offer::NoRoom);
        }
        if self.unread.len() >= MAX_UNREAD_OF_SCARCE {
            self.forget_read(ring)?;
            if self.unread.len() >= MAX_UNREAD_OF_SCARCE && self.lender.is_scarce() {
                return Ok(Offer::Declined);
            }
        }
        let pass_file =
            |file: std::os::fd::BorrowedFd<'_>| shared::send_descriptor(socket, WITH_SLOT, file);
        let Some(record) = self.writer.send(slot, piece.len(), pass_file) else {
            return Ok(Offer::Declined);
        };
        ring.write_slot(record);
        self.unread.push_back((ring.head(), piece.len()));
        self.unread_bytes += piece.len();
        Ok(Offer::Sent)
    }

    /// Whether the peer can be sent one more slot.
    pub(super) fn has_room(
        &mut self,
        keeps_fresh: bool,
        ring: &mut Ring<Region, View>,
    ) -> Result<bool, Corrupt> {
        if self.is_full(keeps_fresh) {
            self.forget_read(ring)?;
        }
        Ok(!self.is_full(keeps_fresh) && ring.fits_record()?)
    }

    /// Tells the peer of the slots that have been freed. Returns whether there were any.
    pub(super) fn forget_freed(&mut self, ring: &mut Ring<Region, View>) -> bool {
        let before = ring.head();
        while ring.fits_record() == Ok(true)
            && let Some(number) = self.writer.next_to_forget()
        {
            ring.write_forget(number);
        }
        ring.head() != before
    }

    fn forget_read(&mut self, ring: &mut Ring<Region, View>) -> Result<(), Corrupt> {
        let freed = ring.freed()?;
        while let Some((_, len)) = self.unread.pop_front_if(|(end, _)| *end <= freed) {
            self.unread_bytes -= len;
        }
        Ok(())
    }

    fn is_full(&self, keeps_fresh: bool) -> bool {
        match keeps_fresh {
            true => !self.unread.is_empty(),
            false => self.unread.len() >= MAX_UNREAD && self.unread_bytes >= MAX_UNREAD_BYTES,
        }
    }
}
