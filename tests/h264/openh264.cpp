// Decodes an H.264 stream with OpenH264, from standard input to I420 on standard output. It fails at the first fault.
#include <wels/codec_api.h>

#include <iostream>
#include <iterator>
#include <string>

int main() {
    const std::string stream(std::istreambuf_iterator<char>(std::cin), {}), start_code("\0\0\0\1", 4);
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
        const SSysMEMBuffer& picture = info.UsrData.sSystemBuffer;
        for (int plane = 0; plane < 3 && info.iBufferStatus == 1; plane++) {
            const int chroma = plane > 0;
            for (int y = 0; y < picture.iHeight >> chroma; y++) {
                std::cout.write(reinterpret_cast<char*>(planes[plane] + y * picture.iStride[chroma]),
                                picture.iWidth >> chroma);
            }
        }
    }
}
