// Separates ink from paper. The reference implementation is inkwatch_engines/ink.py.
// Every kernel runs one thread per output pixel.

static __device__ int clamp_int(int value, int low, int high) {
    return value < low ? low : value > high ? high : value;
}

// Reflects `index` into [0, length) without repeating the edge pixel, like OpenCV's BORDER_REFLECT_101.
static __device__ int reflect_index(int index, int length) {
    return clamp_int(index < 0 ? -index : index >= length ? 2 * length - 2 - index : index, 0, length - 1);
}

// Returns pixel (column, row) of `image` after a bilinear resize to `width` x `height`.
static __device__ float sample_resized(const unsigned char* image, int image_width, int image_height,
                                       int column, int row, int width, int height) {
    const float x = fmaxf((column + 0.5f) * image_width / width - 0.5f, 0.0f);
    const float y = fmaxf((row + 0.5f) * image_height / height - 0.5f, 0.0f);
    const int left = (int)x, right = clamp_int(left + 1, 0, image_width - 1);
    const unsigned char* upper_row = image + (int)y * image_width;
    const unsigned char* lower_row = image + clamp_int((int)y + 1, 0, image_height - 1) * image_width;
    const float upper = upper_row[left] + (x - left) * (upper_row[right] - upper_row[left]);
    const float lower = lower_row[left] + (x - left) * (lower_row[right] - lower_row[left]);
    return floorf(upper + (y - (int)y) * (lower - upper) + 0.5f);
}

// Declares the `column` and `row` of the thread's pixel, and returns if it lies outside `width` x `height`.
#define DECLARE_PIXEL_OR_RETURN                               \
    const int column = blockIdx.x * blockDim.x + threadIdx.x; \
    const int row = blockIdx.y * blockDim.y + threadIdx.y;    \
    if (column >= width || row >= height) return

extern "C" __global__ void downscale_image(unsigned char* output, int width, int height,
                                           const unsigned char* input, int input_width, int input_height) {
    DECLARE_PIXEL_OR_RETURN;
    output[row * width + column] =
        (unsigned char)sample_resized(input, input_width, input_height, column, row, width, height);
}

// Dilates `input` with a square of the given `radius` if `sign` is 1, and erodes it if `sign` is -1.
extern "C" __global__ void apply_morphology(unsigned char* output, int width, int height,
                                            const unsigned char* input, int radius, int sign) {
    DECLARE_PIXEL_OR_RETURN;
    int maximum = -255;
    for (int y = row - radius; y <= row + radius; y++)
        for (int x = column - radius; x <= column + radius; x++) {
            const int value = sign * input[clamp_int(y, 0, height - 1) * width + clamp_int(x, 0, width - 1)];
            maximum = value > maximum ? value : maximum;
        }
    output[row * width + column] = sign * maximum;
}

// Applies a 3x3 box filter, and raises the result to at least `min_level`.
extern "C" __global__ void blur_background(unsigned char* output, int width, int height,
                                           const unsigned char* input, int min_level) {
    DECLARE_PIXEL_OR_RETURN;
    int sum = 0;
    for (int y = row - 1; y <= row + 1; y++)
        for (int x = column - 1; x <= column + 1; x++)
            sum += input[reflect_index(y, height) * width + reflect_index(x, width)];
    output[row * width + column] = clamp_int((sum + 4) / 9, min_level, 255);
}

// Divides `gray` by the upscaled `background` and inverts it, so that 0 is paper and 255 is black ink.
extern "C" __global__ void extract_ink(unsigned char* output, int width, int height, const unsigned char* gray,
                                       const unsigned char* background, int background_width, int background_height,
                                       int noise_threshold) {
    DECLARE_PIXEL_OR_RETURN;
    const float level = sample_resized(background, background_width, background_height, column, row, width, height);
    const float normalized = rintf(gray[row * width + column] * 255.0f / level);
    output[row * width + column] =
        clamp_int((int)rintf(255.0f - normalized * 255.0f / (255 - noise_threshold)), 0, 255);
}
