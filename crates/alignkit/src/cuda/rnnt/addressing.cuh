// Which node a row of the source belongs to, whether the rows are padded, packed or banded.
#pragma once
#include "item.cuh"

// Node (t, u) of item b. It is padding unless `is_node`.
struct Place {
    int b, t, u;
    bool is_node;
};

struct Addressing {
    Item* items;
    int* band_starts;
    i64 rows;
    Divisor row_frames, row_columns;  // The source's second and third axes, unless it is packed.
    int item_count, max_frames;
    int padded_width;  // 0 for packed rows
    int band;          // 0 unless the rows are banded

    DEVICE int* starts(int b) const { return band_starts + i64(b) * max_frames; }

    // Row `row` of a [B, frames, width] grid.
    DEVICE Place locate_padded(i64 row, const Divisor& frames, const Divisor& width) const {
        const int u = width.take_remainder(row), t = frames.take_remainder(row), b = row;
        return {b, t, u, t < items[b].frames && u <= items[b].labels};
    }

    // Row `row` of the source.
    DEVICE Place locate(i64 row) const {
        if (padded_width) {
            Place place = locate_padded(row, row_frames, row_columns);
            if (band && place.is_node)
                place.u += starts(place.b)[place.t], place.is_node = place.u <= items[place.b].labels;
            return place;
        }
        // Empty items share their first node with the next one, so the last match is the right one.
        int b = 0;
        for (int count = item_count; count > 1; count -= count / 2) {
            if (items[b + count / 2].first_node <= row) b += count / 2;
        }
        if (item_count == 0 || items[b].frames == 0) return {};
        const unsigned long long position = row - items[b].first_node;
        const int t = position / unsigned(items[b].width());
        return {b, t, int(position - i64(t) * items[b].width()), true};
    }

    template <class T> DEVICE T* row_of(const Strided& logits, i64 row, Place place) const {
        const int index = band ? row - (i64(place.b) * max_frames + place.t) * band : place.u;
        return padded_width ? logits.at<T>(place.b, place.t, index) : logits.at<T>(row);
    }
};
