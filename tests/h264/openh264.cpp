// Decodes an H.264 stream with OpenH264, from standard input to I420 on standard output. It fails at the first fault.
//
// The pictures come in decoding order. OpenH264 2.3 can decode over one that it holds for reordering, also in x264's
// streams, so each is taken out at once.
#include <wels/codec_api.h>

#include <iostream>
#include <iterator>
#include <string>

static void write_picture(unsigned char* planes[3], const SBufferInfo& info) {
    const SSysMEMBuffer& picture = info.UsrData.sSystemBuffer;
    for (int plane = 0; plane < 3 && info.iBufferStatus == 1; plane++) {
        const int chroma = plane > 0;
        for (int y = 0; y < picture.iHeight >> chroma; y++) {
            const auto* row = reinterpret_cast<char*>(planes[plane] + y * picture.iStride[chroma]);
            std::cout.write(row, picture.iWidth >> chroma);
        }
    }
}

int main() {
    const std::string stream(std::istreambuf_iterator<char>(std::cin), {});
    const std::string start_code("\0\0\0\1", 4);
    ISVCDecoder* decoder;
    SDecodingParam settings = {};
    settings.eEcActiveIdc = ERROR_CON_DISABLE;
    if (WelsCreateDecoder(&decoder) || decoder->Initialize(&settings)) return 1;

    for (size_t start = 0, end; start < stream.size(); start = end) {
        end = std::min(stream.find(start_code, start + 1), stream.size());
        unsigned char* planes[3];
        SBufferInfo info = {};
        const auto* unit = reinterpret_cast<const unsigned char*>(&stream[start]);
        if (decoder->DecodeFrameNoDelay(unit, end - start, planes, &info) != dsErrorFree) return 2;
        if (info.iBufferStatus == 0) decoder->FlushFrame(planes, &info);
        write_picture(planes, info);
    }
}
