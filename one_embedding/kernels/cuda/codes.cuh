// The numbers of `kernels/codes.py`, which says what they mean. A test keeps the two equal.
#ifndef ONE_EMBEDDING_CODES
#define ONE_EMBEDDING_CODES

enum { SGD = 0, MOMENTUM = 1, ADAGRAD = 2, ADAM = 3, AMSGRAD = 4, FTRL = 5, SMART_DECAY_ADAM = 6 };
enum { RATE = 0, GRADIENT_SCALE = 1, WEIGHT_DECAY = 2, DECOUPLED_DECAY = 3, BETA1 = 4, BETA2 = 5, EPSILON = 6 };
enum { DAMPENING = 7, NESTEROV = 8, BIAS_CORRECTION = 9, RATE_DECAY = 10, POWER = 11, LAMBDA1 = 12, LAMBDA2 = 13 };
enum { UNIFORM = 0, NORMAL = 1 };
enum { KIND = 0, OFFSET = 1, SCALE = 2, P_START = 3, P_WIDTH = 4, LOWEST = 5, HIGHEST = 6, INITIALIZER_SIZE = 7 };
enum { LAST_STEP = 0, UPDATE_COUNT = 1 };
enum { TABLE_SHIFT = 56 };
enum { HOT = 2, HOTTEST = 4 };
enum { HAND = 0, HOT_ROWS = 1 };
enum { BAD_TABLE = 1, BAD_ID = 2 };

#endif
