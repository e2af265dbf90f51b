//! What stompede promises when things go wrong around it.

mod crashes;
mod damage;
mod disk;
mod full_disk;
mod power_cuts;
mod syncs;
mod trial;
