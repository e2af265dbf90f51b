//! What stompede promises when things go wrong around it.

mod damage;
mod full_disk;
mod syncs;
