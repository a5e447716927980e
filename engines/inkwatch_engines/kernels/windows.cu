// Crops windows from a uint8 image directly into a model's float32 input.
// inkwatch_engines/windows.py defines the window format and is the reference implementation.

#define WINDOW_FIELD_COUNT 7

// Returns pixel (x, y) of `image`, or 0 outside its bounds.
static __device__ float get_pixel(const unsigned char* image, int image_width, int image_height, int x, int y) {
    const bool is_inside = x >= 0 && y >= 0 && x < image_width && y < image_height;
    return is_inside ? image[(long long)y * image_width + x] : 0.0f;
}

// Runs one thread per output pixel. The grid's x and y cover one window, and its z is the window index.
extern "C" __global__ void crop_windows(float* __restrict__ output, int width, int height,
                                        const unsigned char* __restrict__ image, int image_width, int image_height,
                                        const float* __restrict__ windows) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= width || row >= height) return;

    const float* window = windows + WINDOW_FIELD_COUNT * blockIdx.z;
    float value = 0.0f;
    if (column < (int)window[6]) {
        const float x = window[0] * column + window[1] * row + window[2];
        const float y = window[3] * column + window[4] * row + window[5];
        const int left = (int)floorf(x), top = (int)floorf(y);
        const float x_fraction = x - left, y_fraction = y - top;
        const float upper = (1.0f - x_fraction) * get_pixel(image, image_width, image_height, left, top) +
                            x_fraction * get_pixel(image, image_width, image_height, left + 1, top);
        const float lower = (1.0f - x_fraction) * get_pixel(image, image_width, image_height, left, top + 1) +
                            x_fraction * get_pixel(image, image_width, image_height, left + 1, top + 1);
        value = rintf(upper + y_fraction * (lower - upper)) * (1.0f / 255.0f);
    }
    output[((long long)blockIdx.z * height + row) * width + column] = value;
}
