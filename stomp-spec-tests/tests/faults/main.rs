//! What stompede promises when things go wrong around it.

mod damage;
mod syncs;
