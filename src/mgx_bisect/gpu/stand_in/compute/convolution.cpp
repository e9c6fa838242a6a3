#include "convolution.hpp"

#include "tile.hpp"
#include "work.hpp"

#include <algorithm>
#include <type_traits>
#include <vector>

namespace mgx {
namespace {

using triple = std::array<std::int64_t, 3>;

// One position in the filter. For the output i it reads the input `i * input_steps + shift`.
struct tap
{
    std::int64_t weight;
    triple shift;
};

// Outputs that use the same taps. An ordinary convolution has one phase. A transposed one has a
// phase for each remainder of its strides, so that it multiplies nothing by the gaps between inputs.
struct phase
{
    triple first{0, 0, 0}, counts{}, output_steps{1, 1, 1}, input_steps{1, 1, 1};
    std::vector<tap> taps{tap{}};

    phase(const convolution& c, std::int64_t index)
    {
        for(int axis = 0; axis < 3; axis++)
        {
            const std::int64_t stride = c.slide.strides[axis];
            (c.transposed ? output_steps : input_steps)[axis] = stride;
            first[axis] = index % output_steps[axis];
            index /= output_steps[axis];
            counts[axis] = pieces(c.output.extent(axis) - first[axis], output_steps[axis]);
            add_axis(c, axis);
        }
    }

    static std::int64_t count(const convolution& c)
    {
        return c.transposed ? c.slide.strides[0] * c.slide.strides[1] * c.slide.strides[2] : 1;
    }

    private:
    void add_axis(const convolution& c, int axis)
    {
        std::vector<tap> longer;
        for(const tap& shorter : taps)
            for(std::int64_t i = 0; i < c.weights.extent(axis); i++)
            {
                const std::int64_t reach = i * c.slide.dilations[axis] - c.slide.padding[axis];
                const std::int64_t shift = c.transposed ? first[axis] - reach : reach;
                if(shift % output_steps[axis] != 0)
                    continue;
                longer.push_back(shorter);
                longer.back().weight += i * c.weights.step(axis);
                longer.back().shift[axis] = shift / output_steps[axis];
            }
        taps = std::move(longer);
    }
};

// One phase's product. Its rows are the positions in all of the batch's outputs, its columns are
// the output's channels in one group, and it sums over the taps and that group's input channels.
class patch_product
{
    public:
    patch_product(const convolution& c, phase p, const void* x, const void* w, void* y)
        : c(c), p(std::move(p)), x{c.input.type, x}, w{c.weights.type, w}, y{c.output.type, y}
    {
        for(std::int64_t channel = 0; channel < inputs; channel++)
            for(const tap& each : this->p.taps)
                weight_places.push_back(channel * input_step + each.weight);
    }

    template <class T>
    void run(const char* name, const epilogue& finish) const
    {
        // A part takes several narrow groups, which then share the work of locating their rows.
        const std::int64_t down = pieces(positions, most_rows), across = pieces(outputs, tile_columns);
        const std::int64_t together = pieces(16, outputs);
        run_on_device(name, pieces(c.groups, together) * across * down, [&](std::int64_t part) {
            const std::int64_t row = part % down * most_rows, first = part / down / across * together;
            thread_local places at;
            locate(row, piece(positions, row, most_rows), at);
            for(std::int64_t group = first; group < std::min(first + together, c.groups); group++)
                multiply<T>(at, group, part / down % across * tile_columns, finish);
        });
    }

    private:
    // Of some rows, in channel 0. Those of the input are listed for one tap after another.
    struct places
    {
        std::vector<std::int64_t> input, output;
    };

    void locate(std::int64_t first_row, int rows, places& at) const
    {
        at.input.resize(taps * rows);
        at.output.resize(rows);
        const triple extents{c.input.extent(0), c.input.extent(1), c.input.extent(2)};
        const triple steps{c.input.step(0), c.input.step(1), c.input.step(2)};
        for(int row = 0; row < rows; row++)
        {
            triple origin;
            std::int64_t rest = first_row + row, written = 0;
            for(int axis = 3; axis-- > 0; rest /= p.counts[axis])
            {
                const std::int64_t i = rest % p.counts[axis];
                origin[axis]         = i * p.input_steps[axis];
                written += (p.first[axis] + i * p.output_steps[axis]) * c.output.step(axis);
            }
            at.output[row] = written + rest * c.output.strides[0];
            for(std::int64_t t = 0; t < taps; t++)
            {
                std::int64_t read = rest * c.input.strides[0];
                bool inside       = true;
                for(int axis = 0; axis < 3; axis++)
                {
                    const std::int64_t i = origin[axis] + p.taps[t].shift[axis];
                    inside               = inside and i >= 0 and i < extents[axis];
                    read += i * steps[axis];
                }
                at.input[t * rows + row] = inside ? read : in_padding;
            }
        }
    }

    template <class T>
    void multiply(const places& at, std::int64_t group, std::int64_t column, const epilogue& finish) const
    {
        const int rows = at.output.size();
        auto& t        = tile<T>::begin(rows, piece(outputs, column, tile_columns));
        const std::int64_t filters =
            group * (c.transposed ? inputs : outputs) * c.weights.strides[0] + column * output_step;
        for(std::int64_t done = 0; done < inputs * taps; done += tile_depth)
        {
            const int depth = piece(inputs * taps, done, tile_depth);
            for(int k = 0; k < depth; k++)
            {
                const std::int64_t channel = group * inputs + (done + k) / taps;
                const std::int64_t* read   = &at.input[(done + k) % taps * rows];
                x.gather(channel * c.input.strides[1], read, rows, t.left(k));
            }
            for(int j = 0; j < t.columns; j++)
                w.gather(filters + j * output_step, &weight_places[done], depth, t.right(j));
            t.add_product(depth);
        }
        for(int j = 0; j < t.columns; j++)
        {
            const std::int64_t channel = group * outputs + column + j;
            if constexpr(std::is_same_v<T, float>)
                if(finish)
                    finish(channel, t.sums(j), rows);
            y.scatter(channel * c.output.strides[1], at.output.data(), rows, t.sums(j));
        }
    }

    const convolution& c;
    const phase p;
    const elements x, w, y;
    const std::int64_t inputs      = c.input.lengths[1] / c.groups;
    const std::int64_t outputs     = c.output.lengths[1] / c.groups;
    const std::int64_t input_step  = c.weights.strides[c.transposed ? 0 : 1];
    const std::int64_t output_step = c.weights.strides[c.transposed ? 1 : 0];
    const std::int64_t taps        = p.taps.size();
    const std::int64_t positions   = c.output.lengths[0] * p.counts[0] * p.counts[1] * p.counts[2];
    // A huge filter gets fewer rows, which bounds the memory for their places.
    const std::int64_t most_rows = std::min<std::int64_t>(tile_rows, pieces(1 << 20, taps + 1));
    std::vector<std::int64_t> weight_places;
};

} // namespace

bool convolution::is_consistent() const
{
    const std::int64_t filtered = (transposed ? output : input).lengths[1];
    const std::int64_t filters  = (transposed ? input : output).lengths[1];
    return slide.slides_over(input) and slide.slides_over(weights) and slide.slides_over(output) and
           input.lengths[0] == output.lengths[0] and groups > 0 and filters % groups == 0 and
           weights.lengths[0] == filters and weights.lengths[1] * groups == filtered;
}

void convolution::run(const char* name, const void* x, const void* w, void* y, const epilogue& finish) const
{
    for(std::int64_t index = 0; index < phase::count(*this); index++)
    {
        const patch_product each(*this, phase(*this, index), x, w, y);
        if(needs_double(input.type))
            each.run<double>(name, finish);
        else
            each.run<float>(name, finish);
    }
}

} // namespace mgx
