mod additive;
mod bands;
