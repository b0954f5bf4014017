//! One member of a fleet, for the tests.

fn main() -> fanwire_fleet::member::Outcome {
    fanwire_fleet::member::run()
}
